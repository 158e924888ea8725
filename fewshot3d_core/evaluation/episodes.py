"""The annotations and episodes in a frame folder's `index.json`, and the selection of episodes to run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from fewshot3d_core.checks import check_class_name
from fewshot3d_core.datasets.files import read_json
from fewshot3d_core.datasets.frame_index import BoxEntry, FrameEntry

ClassName = Annotated[str, AfterValidator(check_class_name)]
Target = Literal["masks", "instances", "boxes"]
ALL_TARGETS: tuple[Target, ...] = ("masks", "instances", "boxes")


class BoxAnnotation(BoxEntry):
    class_name: ClassName = Field(validation_alias="class")
    hidden: bool = False


class SupportBox(BoxEntry):
    class_name: str = ""  # The support names the class.


class AnnotatedFrame(FrameEntry):
    boxes: list[BoxAnnotation] | None = None  # type: ignore[assignment]
    instances: list[ClassName] | None = None


class SupportEntry(BaseModel):
    """One example to teach. `click` is a pixel (x, y), and paths are relative to the frame folder."""

    model_config = ConfigDict(extra="forbid")

    class_name: ClassName = Field(alias="class")
    frame: str | None = None
    box: SupportBox | None = None
    mask: Path | None = None
    click: tuple[NonNegativeInt, NonNegativeInt] | None = None
    photo: Path | None = None
    mesh: Path | None = None

    @model_validator(mode="after")
    def _check_prompt(self) -> "SupportEntry":
        prompt_count = sum(value is not None for value in (self.box, self.mask, self.click, self.photo, self.mesh))
        if prompt_count != 1 or (self.frame is None and not (self.photo or self.mesh)):
            raise ValueError("a support needs 'frame' and exactly one of 'box', 'mask' and 'click'")
        return self


class Episode(BaseModel):
    """One draw of supports, and the query frames on which `scores` are computed."""

    task: str
    shots: PositiveInt
    scores: list[Target] = Field(min_length=1)
    supports: list[SupportEntry] = Field(min_length=1)
    queries: list[str] = Field(min_length=1)


class AnnotatedIndex(BaseModel):
    classes: list[ClassName]
    frames: dict[str, AnnotatedFrame]
    episodes: list[Episode] = []

    @model_validator(mode="after")
    def _check_references(self) -> "AnnotatedIndex":
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("'classes' has a duplicate name")
        supports = [support for episode in self.episodes for support in episode.supports]
        class_names = {support.class_name for support in supports}
        for frame in self.frames.values():
            class_names.update(frame.instances or (), (box.class_name for box in frame.boxes or ()))
        if unknown := class_names.difference(self.classes):
            raise ValueError(f"the class {min(unknown)!r} is not in 'classes'")
        frame_names = {name for episode in self.episodes for name in episode.queries}
        frame_names.update(support.frame for support in supports if support.frame is not None)
        if unknown := frame_names.difference(self.frames):
            raise ValueError(f"an episode refers to the frame {min(unknown)!r}, which is not in 'frames'")
        return self

    def select_episodes(self, task: str | None, shots: int | None = None, draws: int | None = None) -> list[Episode]:
        """Return the first `draws` episodes of `task` (default: the only one) with `shots` (default: the most)."""
        if not (tasks := sorted({episode.task for episode in self.episodes})):
            raise ValueError("index.json has no 'episodes'; add some, or evaluate a bank with --bank")
        if task not in tasks and (task is not None or len(tasks) > 1):
            raise ValueError(_describe_choices("--task", task, tasks))
        episodes = [episode for episode in self.episodes if task in (None, episode.task)]
        shot_counts = sorted({episode.shots for episode in episodes})
        if shots is not None and shots not in shot_counts:
            raise ValueError(_describe_choices("--shots", shots, shot_counts))
        episodes = [episode for episode in episodes if episode.shots == (shots or shot_counts[-1])][:draws]
        if any(support.photo or support.mesh for episode in episodes for support in episode.supports):
            raise ValueError(f"the task {episodes[0].task!r} has photo or mesh supports, which cannot be evaluated")
        return episodes

    def select_frames(self, split: str | None) -> list[str]:
        """Return the frame names of `split`. The default is 'dev' if that split exists, and otherwise every frame."""
        splits = sorted({frame.split for frame in self.frames.values()})
        if not splits:
            raise ValueError("index.json has no frames")
        if split is not None and split not in splits:
            raise ValueError(_describe_choices("--split", split, splits))
        split = "dev" if split is None and "dev" in splits else split
        return [name for name, frame in self.frames.items() if split in (None, frame.split)]


def read_annotated_index(root: Path) -> AnnotatedIndex:
    return read_json(root / "index.json", AnnotatedIndex, "the index of a frame folder")


def _describe_choices(option: str, value: object, choices: Sequence[object]) -> str:
    return f"{option} must be one of {', '.join(map(str, choices))}" + ("" if value is None else f", not {value!r}")
