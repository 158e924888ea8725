"""Conversion of the parameters `include_boxes` and `exclude_boxes`, in any TF frame, to a Workspace."""

from collections.abc import Sequence
from functools import lru_cache

from std_msgs.msg import Header

from fewshot3d_core import Box, Workspace
from fewshot3d_ros.inputs.transforms import TransformProvider

BOX_FORMAT = "'FRAME X Y Z SIZE_X SIZE_Y SIZE_Z [YAW]'"


@lru_cache(maxsize=256)
def parse_workspace_box(text: str) -> tuple[str, Box]:
    """Return the frame id and the box of `text`. Raises ValueError unless it has BOX_FORMAT."""
    tokens = text.replace(",", " ").split()
    if len(tokens) not in (7, 8) or _is_number(tokens[0]) or not all(map(_is_number, tokens[1:])):
        raise ValueError(f"'{text}' must be {BOX_FORMAT}, in metres and radians")
    numbers = [float(token) for token in tokens[1:]]
    return tokens[0], Box(numbers[:3], numbers[3:6], numbers[6] if len(numbers) > 6 else 0.0)


def lookup_workspace(
    header: Header, include: Sequence[str], exclude: Sequence[str], transforms: TransformProvider
) -> Workspace:
    """Return the boxes in `header.frame_id` at `header.stamp`. Raises ValueError if a transform is missing."""

    def transform_boxes(texts: Sequence[str]) -> list[Box]:
        return [
            box.transformed(transforms.lookup_transform(header.frame_id, frame_id, header.stamp))
            for frame_id, box in map(parse_workspace_box, texts)
        ]

    return Workspace(transform_boxes(include), transform_boxes(exclude))


def _is_number(token: str) -> bool:
    try:
        float(token)
    except ValueError:
        return False
    return True
