import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset

AUTHORS_ROOT = "/n/fs/sun3d/data/"
TILT = [[1, 0, 0], [0, 0.8, 0.6], [0, -0.6, 0.8]]  # a camera that looks down


def load_dataset(root, purpose="evaluate", **settings):
    return open_dataset(DatasetConfig(kind="sunrgbd", root=root, **settings), purpose)


def build_structs(rows):
    array = np.empty(len(rows), [(field, object) for field in rows[0]])
    array[:] = [tuple(row.values()) for row in rows]
    return array


def build_annotation(name):
    return {"classname": name, "centroid": [1.0, 2, 3], "coeffs": [-0.5, 1, 0.25], "orientation": [0.6, 0.8, 0]}


@pytest.fixture
def download(tmp_path):
    entries = []
    for i, names in enumerate([["ottoman", "bed"], ["chair"], []]):
        directory = f"SUNRGBD/kv2/{i}"
        for kind in ("depth", "image"):
            (tmp_path / directory / kind).mkdir(parents=True)
        Image.fromarray(np.array([[1000 << 3, 2000 << 3], [0, (808 << 3) | 1]], np.uint16)).save(
            tmp_path / directory / "depth/0.png"
        )
        Image.new("RGB", (2, 2), (255, 51, 0)).save(tmp_path / directory / "image/0.png")
        entries.append(
            {
                "depthpath": f"{AUTHORS_ROOT}{directory}//depth/0.png",
                "rgbpath": f"{AUTHORS_ROOT}{directory}/image/0.png",
                "K": [[2.0, 0, 1], [0, 2, 1], [0, 0, 1]],
                "Rtilt": TILT,
                "groundtruth3DBB": build_structs([build_annotation(name) for name in names]) if names else [],
            }
        )
    for directory in ("Metadata", "traintestSUNRGBD"):
        (tmp_path / "SUNRGBDtoolbox" / directory).mkdir(parents=True)
    savemat(tmp_path / "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat", {"SUNRGBDMeta": build_structs(entries)})
    directories = np.array([f"{AUTHORS_ROOT}SUNRGBD/kv2/{name}" for name in ("0", "1/", "2")], object)
    savemat(
        tmp_path / "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat",
        {"alltrain": directories[:1], "alltest": directories[1:]},
    )
    return tmp_path


@pytest.fixture
def votenet(tmp_path):
    directory = tmp_path / "sunrgbd_pc_bbox_votes_50k_v1_train"
    directory.mkdir()
    np.savez_compressed(directory / "000001_pc.npz", pc=[[0, 0.8, -0.6, 1, 0.2, 0], [1, 1.6, -1.2, 1, 0.2, 0]])
    np.save(directory / "000001_bbox.npy", [[1, 2, 3, 1, 0.5, 0.25, -np.arctan2(0.8, 0.6), 0]])
    return tmp_path


@pytest.mark.parametrize("layout", ["download", "votenet"])
def test_both_layouts_give_full_sizes_and_a_counter_clockwise_yaw(request, layout):
    dataset = load_dataset(request.getfixturevalue(layout))
    (scene,) = dataset
    assert scene.name == "000001"
    np.testing.assert_allclose(scene.xyz, [[0, 0.8, -0.6], [1, 1.6, -1.2]], atol=1e-6)
    assert scene.color.tolist() == [[255, 51, 0]] * 2 and scene.labels.tolist() == [-1, -1]
    (box,) = scene.boxes
    assert (dataset.classes[box.label], box.box.center.tolist(), box.box.size.tolist()) == (
        "bed",
        [1, 2, 3],
        [2, 1, 0.5],
    )
    np.testing.assert_allclose(box.box.rotation[:, 0], [0.6, 0.8, 0])


def test_scenes_with_one_box_or_none_are_read(download):
    assert [[box.label for box in scene.boxes] for scene in load_dataset(download, split="val")] == [[3], []]


def test_val_is_held_out_and_novel_boxes_are_hidden(download):
    assert load_dataset(download, "train", class_split="fs-sunrgbd")[0].boxes == ()
    with pytest.raises(ValueError, match="held out"):
        load_dataset(download, "finetune", split="val")


@pytest.mark.parametrize(
    "layout, message", [("download", "SUNRGBDMeta3DBB_v2.mat is missing"), ("votenet", "50k_v2_train")]
)
def test_one_label_version_never_stands_in_for_the_other(request, layout, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(request.getfixturevalue(layout), label_version=2)


def test_real_boxes_hold_the_points_that_votenet_lets_vote(shared_data):
    scene = load_dataset(shared_data / "sunrgbd")[0]
    with np.load(shared_data / "sunrgbd/sunrgbd_pc_bbox_votes_50k_v1_train/000001_votes.npz") as stored:
        voting = stored["point_votes"][:, 0] > 0
    inside = np.any([box.box.contains(scene.xyz) for box in scene.boxes], axis=0)
    assert voting.sum() > 10_000 and (inside != voting).sum() < 5
