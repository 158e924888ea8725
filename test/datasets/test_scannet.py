import json

import numpy as np
import pytest

from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset

SCAN = "scene0000_00"
VERTICES = [(0, 0, 0), (1, 2, 3), (5, 5, 0), (6, 6, 0), (7, 7, 0)]
ALIGNED = [[10, 0, 0], [8, 1, 3], [5, 5, 0], [4, 6, 0], [3, 7, 0]]  # a quarter turn, then 10 m along x
LABEL_MAP = "id\traw_category\tnyu40id\n1\twall\t1\n2\ttrash can\t39\n3\tbooks\t23\n"


def load_dataset(root, purpose="evaluate", **settings):
    return open_dataset(DatasetConfig(kind="scannet", root=root, **settings), purpose)


def write_lists(directory):
    directory.mkdir(exist_ok=True)
    (directory / "scannetv2_train.txt").write_text(f"scene0001_00\n{SCAN}\n")
    (directory / "scannetv2_val.txt").write_text("scene0002_00\n")


@pytest.fixture
def download(tmp_path):
    scan = tmp_path / "scans" / SCAN
    scan.mkdir(parents=True)
    fields = [(axis, "f4") for axis in "xyz"] + [(channel, "u1") for channel in ("red", "green", "blue", "alpha")]
    vertices = np.array([(*xyz, 10, 20, 30, 255) for xyz in VERTICES], fields)
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    lines += [f"property {'float' if dtype == 'f4' else 'uchar'} {name}" for name, dtype in fields]
    lines += ["element face 1", "property list uchar int vertex_indices", "end_header\n"]
    face = b"\3" + np.arange(3, dtype="<i4").tobytes()
    (scan / f"{SCAN}_vh_clean_2.ply").write_bytes("\n".join(lines).encode() + vertices.tobytes() + face)
    (scan / f"{SCAN}.txt").write_text("axisAlignment = 0 -1 0 10 1 0 0 0 0 0 1 0 0 0 0 1 \nsceneType = Office\n")
    (scan / f"{SCAN}_vh_clean_2.0.010000.segs.json").write_text(json.dumps({"segIndices": [11, 12, 20, 30, 40]}))
    groups = [("trash can", [11, 12]), ("wall", [20]), ("books", [30])]
    groups = [{"objectId": i, "label": label, "segments": segments} for i, (label, segments) in enumerate(groups)]
    (scan / f"{SCAN}.aggregation.json").write_text(json.dumps({"sceneId": SCAN, "segGroups": groups}))
    (tmp_path / "scannetv2-labels.combined.tsv").write_text(LABEL_MAP)
    write_lists(tmp_path)
    return tmp_path


@pytest.fixture
def votenet(tmp_path):
    (tmp_path / "scannet_train_detection_data").mkdir()
    arrays = {
        "vert": np.hstack([ALIGNED, np.tile([10, 20, 30], (5, 1))]).astype(np.float32),
        "sem_label": np.array([39, 39, 1, 23, 0], np.uint32),
        "ins_label": np.array([1, 1, 2, 3, 0], np.uint32),
        "bbox": np.array([[9, 0.5, 1.5, 2, 1, 3, 39]]),
    }
    for scan in (SCAN, "scene0002_00"):
        for kind, array in arrays.items():
            np.save(tmp_path / f"scannet_train_detection_data/{scan}_{kind}.npy", array)
    write_lists(tmp_path / "meta_data")
    return tmp_path


@pytest.mark.parametrize(
    "layout, inside",
    [("download", ""), ("download", "scans"), ("votenet", ""), ("votenet", "scannet_train_detection_data")],
)
def test_both_layouts_give_the_same_scene(request, layout, inside):
    dataset = load_dataset(request.getfixturevalue(layout) / inside)
    (scene,) = dataset
    assert scene.xyz.tolist() == ALIGNED and scene.color[0].tolist() == [10, 20, 30]
    assert [dataset.classes[label] for label in scene.labels[:4]] == ["otherfurniture"] * 2 + ["wall", "other"]
    assert scene.labels[4] == -1
    assert scene.instances.tolist() == [0, 0, 1, 2, -1]
    (box,) = scene.boxes
    assert dataset.classes[box.label] == "otherfurniture"
    assert (box.box.center.tolist(), box.box.size.tolist(), box.box.yaw) == ([9, 0.5, 1.5], [2, 1, 3], 0)


def test_nyu40_ids_map_to_their_names(votenet):
    names = "wall floor cabinet bed chair sofa table door window bookshelf picture counter desk curtain refrigerator"
    ids = [*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39]
    for kind, array in (("vert", np.ones((20, 6))), ("sem_label", ids), ("ins_label", ids)):
        np.save(votenet / f"scannet_train_detection_data/{SCAN}_{kind}.npy", array)
    dataset = load_dataset(votenet)
    assert (
        " ".join(dataset.classes[label] for label in dataset[0].labels)
        == f"{names} shower_curtain toilet sink bathtub otherfurniture"
    )


def test_val_is_held_out_and_novel_boxes_are_hidden(votenet):
    assert load_dataset(votenet, split="val").names == ("scene0002_00",)
    assert load_dataset(votenet, "train", class_split="fs-scannet-1")[0].boxes == ()
    with pytest.raises(ValueError, match="held out"):
        load_dataset(votenet, "train", split="val")


def test_attmpti_blocks_are_read_and_need_no_lists(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / f"data/{SCAN}_block_0.npy", [[0, 0, 0, 1, 2, 3, label] for label in (0, 3, 16, 17)])
    dataset = load_dataset(tmp_path, split="all")
    assert [dataset.classes[label] for label in dataset[0].labels] == [
        "other",
        "chair",
        "shower_curtain",
        "refrigerator",
    ]
    with pytest.raises(ValueError, match=r"need scannetv2_train\.txt"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "file, text, message",
    [
        ("scannetv2-labels.combined.tsv", None, "tsv is missing"),
        ("scannetv2-labels.combined.tsv", LABEL_MAP.replace("\t", ","), "tab-separated.*has no 'raw_category'"),
        ("scannetv2-labels.combined.tsv", LABEL_MAP.replace("books", "book"), "label 'books'"),
        (f"scans/{SCAN}/{SCAN}.txt", "sceneType = Office", "has no 'axisAlignment'"),
        (f"scans/{SCAN}/{SCAN}_vh_clean_2.ply", "not a mesh", "as a mesh"),
        (f"scans/{SCAN}/{SCAN}_vh_clean_2.0.010000.segs.json", '{"segIndices": [1]}', "1 entries for a mesh of 5"),
        (f"scans/{SCAN}/{SCAN}.aggregation.json", None, "aggregation.json is missing"),
    ],
)
def test_an_incomplete_download_names_the_file(download, file, text, message):
    (download / file).unlink()
    if text is not None:
        (download / file).write_text(text)
    with pytest.raises(ValueError, match=message):
        load_dataset(download)[0]


@pytest.mark.parametrize("split", ["train", "all"])
@pytest.mark.parametrize("purpose", ["train", "finetune"])
def test_a_validation_scan_is_never_trained_on(votenet, split, purpose):
    (votenet / "meta_data/scannetv2_train.txt").write_text(f"{SCAN}\nscene0002_00\n")
    assert load_dataset(votenet, purpose, split=split).names == (SCAN,)


def test_attmptis_protocol_trains_on_every_scan(votenet):
    assert load_dataset(votenet, "train", split="all", class_split="scannet-s0").names == (SCAN, "scene0002_00")
