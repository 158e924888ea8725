import json
import pickle

import numpy as np
import pytest
from PIL import Image

from fewshot3d_core import Box, Frame
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.datasets.frame_folder import write_scenes
from fewshot3d_core.datasets.recording import open_recording
from fewshot3d_core.datasets.scene import LabeledBox, Scene

CLASSES = ["crate", "théière / pot", "no"]
POSE = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 1], [0, 0, 0, 1]]
BOXES = (LabeledBox(0, Box([0, 1, 1], [1, 2, 3], 0.5), 7), LabeledBox(1, Box([2, 2, 1], [1, 1, 1]), 300))


def build_scene(name, boxes=BOXES):
    frame = Frame.from_depth([[1.0, 2, 3], [0, 1, 1]], np.eye(3), np.full((2, 3, 3), 128, np.uint8), POSE)
    labels, instances = np.array([[0, 1, -1], [0, 2, 1]]), np.array([[7, 300, -1], [7, -1, 300]])
    return Scene.from_frame(name, frame, labels, instances, boxes)


@pytest.fixture
def root(tmp_path):
    scenes = [
        ("train", build_scene("a", None)),
        ("fit", build_scene("b")),
        ("fit", build_scene("c", ())),
        ("dev", build_scene("d")),
    ]
    write_scenes(tmp_path, CLASSES, [*scenes, ("support", build_scene("e"))])
    return tmp_path


def load_dataset(root, purpose="train", **settings):
    return open_dataset(DatasetConfig(kind="frames", root=root, **settings), purpose)


def test_scenes_read_back_upright_and_without_their_holes(root):
    dataset = pickle.loads(pickle.dumps(load_dataset(root, split=["train", "fit"])))  # as a worker process gets it
    unboxed, boxed, empty = dataset
    assert dataset.classes == tuple(CLASSES)
    assert boxed.xyz.tolist() == [[0, 1, 1], [2, 2, 1], [6, 3, 1], [1, 1, 0], [2, 1, 0]]
    assert boxed.labels.tolist() == [0, 1, -1, 2, 1]
    assert boxed.instances.tolist() == [7, 300, -1, -1, 300]
    assert (boxed.color == 128).all()
    assert repr(boxed.boxes) == repr(BOXES)
    assert unboxed.boxes is None and empty.boxes == ()


def test_stride_keeps_points_where_they_were(root):
    strided = load_dataset(root, stride=2)[0]
    assert (strided.xyz.tolist(), strided.labels.tolist()) == ([[0, 1, 1], [6, 3, 1]], [0, -1])


def test_with_boxes_keeps_scenes_that_are_annotated_as_empty(root):
    assert load_dataset(root, split=["train", "fit"], with_boxes=True).names == ("b", "c")


def test_select_keeps_points_and_labels_together(root):
    part = load_dataset(root)[0].select(np.array([4, 0]))
    assert (part.xyz[:, 0].tolist(), part.labels.tolist(), part.instances.tolist()) == ([2, 0], [1, 0], [300, 7])
    assert part.frame is None


def test_a_frame_folder_plays_as_a_recording(root):
    assert [stamped.frame.depth[0, 2] for stamped in open_recording(root)] == [3] * 5


@pytest.mark.parametrize(
    "purpose, labels, instances, boxes",
    [
        ("train", [0, -1, -1, 2, -1], [7, -1, -1, -1, -1], [0]),
        ("finetune", [0, 1, -1, 2, 1], [7, 300, -1, -1, 300], [0, 1]),
        ("evaluate", [0, 1, -1, 2, 1], [7, 300, -1, -1, 300], [0, 1]),
    ],
)
def test_training_sees_nothing_of_novel_classes(root, purpose, labels, instances, boxes):
    dataset = load_dataset(root, purpose, split="fit", novel_classes=["théière / pot"])
    assert (dataset.base_labels, dataset.novel_labels) == ((0, 2), (1,))
    assert (dataset[0].labels.tolist(), dataset[0].instances.tolist()) == (labels, instances)
    assert [box.label for box in dataset[0].boxes] == boxes


@pytest.mark.parametrize("purpose", ["train", "finetune"])
@pytest.mark.parametrize("split", ["dev", "support", ["train", "dev"]])
def test_held_out_splits_open_only_for_evaluation(root, purpose, split):
    with pytest.raises(ValueError, match="held out for evaluation"):
        load_dataset(root, purpose, split=split)
    assert load_dataset(root, "evaluate", split=split).names[-1] in "de"


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"novel_classes": ["crates"]}, r"no classes \['crates'\]"),
        ({"novel_classes": ["crate"], "base_classes": ["crate"]}, "both base and novel"),
        ({"class_split": "s3dis-s0"}, "not one of those for frames"),
        ({"split": "test"}, "no split 'test'; it has"),
        ({"with_boxes": True}, "no scene with boxes"),
        ({"purpose": "training"}, "purpose must be"),
    ],
)
def test_bad_settings_are_refused(root, settings, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(root, **settings)


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda index: index["frames"]["b"].pop("pose"), "no pose"),
        (lambda index: index["frames"]["b"].pop("intrinsics"), "b has no intrinsics"),
        (lambda index: index["frames"]["b"].update(intrinsics=[1, 2]), "frames.b.intrinsics"),
        (lambda index: index["frames"]["b"]["boxes"][0].update({"class": "ghost"}), "'ghost'"),
        (lambda index: index["frames"]["b"]["boxes"][0].update(size=[0, 1, 1]), "size.0"),
        (lambda index: index["classes"].pop(), "holds the label 2"),
        (lambda index: index["classes"].append("crate"), "twice"),
    ],
)
def test_a_wrong_index_is_refused_with_the_cause(root, corrupt, message):
    index = json.loads((root / "index.json").read_bytes())
    corrupt(index)
    (root / "index.json").write_text(json.dumps(index))
    with pytest.raises(ValueError, match=message):
        load_dataset(root, split="fit")[0]


def test_labels_of_another_size_are_refused(root):
    Image.new("L", (6, 4)).save(root / "frames/a.label.png")
    with pytest.raises(ValueError, match=r"its labels have \(4, 6\)"):
        load_dataset(root)[0]


def test_an_interrupted_write_keeps_what_was_finished(tmp_path):
    def iter_scenes():
        yield "train", build_scene("a")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_scenes(tmp_path, CLASSES, iter_scenes())
    assert load_dataset(tmp_path).names == ("a",)


def test_real_boxes_hold_the_points_of_their_class(shared_data):
    inside = []
    for real in list(load_dataset(shared_data / "rooms", split="fit", stride=8, with_boxes=True))[::4]:
        inside += [real.labels[box.box.contains(real.xyz)] == box.label for box in real.boxes]
    assert np.concatenate(inside).mean() > 0.5


def test_a_tilted_box_reads_back(tmp_path):
    boxes = (LabeledBox(0, Box([0, 1, 1], [1, 2, 3], rotation=np.array(POSE)[:3, :3])),)
    write_scenes(tmp_path, CLASSES, [("train", build_scene("a", boxes))])
    assert repr(load_dataset(tmp_path)[0].boxes) == repr(boxes)
