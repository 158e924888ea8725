import numpy as np
import pytest

from fewshot3d_core.datasets.class_splits import CLASS_SPLITS
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset

DOWNLOAD = "Stanford3dDataset_v1.2_Aligned_Version"
TABLE = np.array([[1, 2, 3, 10, 20, 30, 8], [4, 5, 6, 40, 50, 60, 12]], float)


def load_dataset(root, purpose="evaluate", split="all", **settings):
    return open_dataset(DatasetConfig(kind="s3dis", root=root, split=split, **settings), purpose)


@pytest.fixture
def download(tmp_path):
    objects = {
        "Area_1/office_1/Annotations/chair_1.txt": "1 2 3 10 20 30\n1.5 2 3 10 20 30\n",
        "Area_1/office_1/Annotations/chair_2.txt": "7 8 9 1 2 3\r\n",
        "Area_1/office_1/Annotations/stairs_1.txt": "4 5 6 40 50 60",
        "Area_1/office_1/Annotations/._chair_1.txt": "\0\5",
        "Area_5/hallway_6/Annotations/ceiling_1.txt": "0 0 3 1 2 3\n0 1 3 185\x10187 182\n0 2 3 1 2 3\n",
    }
    for name, text in objects.items():
        (tmp_path / DOWNLOAD / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / DOWNLOAD / name).write_bytes(text.encode())
    return tmp_path


@pytest.mark.parametrize("inside", ["", DOWNLOAD])
def test_the_download_gives_labels_and_instances(download, inside):
    dataset = load_dataset(download / inside)
    office = dataset[0]
    assert dataset.names == ("Area_1_office_1", "Area_5_hallway_6")
    assert [dataset.classes[label] for label in office.labels] == ["chair", "chair", "chair", "clutter"]
    assert office.instances.tolist() == [0, 0, 1, 2]
    assert (office.xyz[3].tolist(), office.color[3].tolist()) == ([4, 5, 6], [40, 50, 60])


def test_the_corrupt_point_of_the_download_is_left_out(download):
    assert load_dataset(download, split="Area_5")[0].xyz[:, 1].tolist() == [0, 2]


@pytest.mark.parametrize(
    "file, root",
    [
        ("scenes/data/Area_2_WC_1.npy", ""),
        ("scenes/data/Area_2_WC_1.npy", "scenes"),
        ("blocks_bs1_s1/data/Area_2_WC_1_block_0.npy", ""),
    ],
)
def test_attmpti_tables_are_read(tmp_path, file, root):
    (tmp_path / file).parent.mkdir(parents=True)
    np.save(tmp_path / file, TABLE)
    dataset = load_dataset(tmp_path / root, split="Area_2")
    assert [dataset.classes[label] for label in dataset[0].labels] == ["chair", "clutter"]
    assert np.hstack([dataset[0].xyz, dataset[0].color]).tolist() == TABLE[:, :6].tolist()
    assert load_dataset(tmp_path / root, "train", class_split="s3dis-s0")[0].labels.tolist() == [-1, 12]


@pytest.mark.parametrize(
    "table, message",
    [
        (TABLE[:, :6], "7 columns"),
        (TABLE * 2, "labels from 0 to 12"),
        (TABLE * [np.nan, 1, 1, 1, 1, 1, 1], "not finite"),
        (np.array([{"a": 1}]), "Python objects"),
    ],
)
def test_a_wrong_table_is_refused_and_never_unpickled(tmp_path, table, message):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/Area_1_WC_1.npy", table)
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path)[0]


@pytest.mark.parametrize(
    "kind, expected",
    [("s3dis", "Annotations"), ("scannet", "scans/scene"), ("sunrgbd", "SUNRGBDMeta.mat"), ("frames", "index.json")],
)
def test_a_wrong_folder_says_what_was_found_and_expected(tmp_path, kind, expected):
    (tmp_path / "download.zip").touch()
    with pytest.raises(ValueError, match=f"holds download.zip. Expected .*{expected}"):
        open_dataset(DatasetConfig(kind=kind, root=tmp_path))


@pytest.mark.parametrize("name", CLASS_SPLITS)
def test_class_splits_have_the_published_sizes(name):
    sizes = {
        "s3dis-s": (6, 6),
        "scannet-s": (10, 10),
        "sunrgbd-": (7, 3),
        "scannet-": (15, 3),
        "fs-scannet-": (12, 6),
        "fs-sunrgbd": (6, 4),
    }
    assert (len(CLASS_SPLITS[name].base), len(CLASS_SPLITS[name].novel)) == sizes[name.rstrip("0123")]
