import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fewshot3d_core import NONE, BankError, Box, FewShot3D, Frame
from fewshot3d_core.bank.bank import MAX_EXAMPLES, Bank
from fewshot3d_core.bank.classes import MAX_CLASSES
from fewshot3d_core.network import Network, preset_config

FORMAT_1_BANK = Path(__file__).parents[1] / "fixtures" / "format1.bank"
BOX = Box([0, 0, 1], [1, 2, 3], 0.5)
RNG = np.random.default_rng(0)
FRAME = Frame(
    RNG.random((6, 8), np.float32), np.eye(3), None, RNG.integers(256, size=(6, 8, 3), dtype=np.uint8), np.eye(4)
)
MASK = RNG.random((6, 8)) > 0.5


def add_example(bank, name, negative=False):
    return bank.add(name, FRAME, MASK, BOX, negative, {})


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_an_example_round_trips_losslessly(tmp_path):
    support = add_example(Bank(tmp_path / "new folder" / "a.bank"), "mug")
    bank = Bank(tmp_path / "new folder" / "a.bank")
    frame, mask = bank.read_example(support.id)
    for field in ("depth", "intrinsics", "color", "pose"):
        assert np.array_equal(getattr(frame, field), getattr(FRAME, field))
    assert np.array_equal(mask, MASK)
    assert np.array_equal(bank.list_supports()[0].box.corners(), BOX.corners())


@pytest.mark.parametrize("is_precreated", [False, True])
def test_the_bank_is_one_file_with_mode_0600(tmp_path, is_precreated):
    if is_precreated:
        (tmp_path / "a.bank").touch(0o644)
    add_example(Bank(tmp_path / "a.bank"), "mug")
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("a.bank", 0o600)]


def test_names_stay_text(tmp_path):
    names = [
        "tasse à café",
        "../a/b",
        "x'); DROP TABLE supports;--",
        "0123",
        "123",
        "1e3",
        "no",
        "my  Mug",
        "mug",
        "杯",
    ]
    for name in names:
        add_example(Bank(tmp_path / "a.bank"), name)
    assert [support.class_name for support in Bank(tmp_path / "a.bank").list_supports()] == names


def test_a_label_is_never_reused(tmp_path):
    bank = Bank(tmp_path / "a.bank")
    assert [add_example(bank, name).label for name in ("a", "b", "a")] == [1, 2, 1]
    assert bank.remove_class("b") == 1
    assert add_example(Bank(tmp_path / "a.bank"), "b").label == 3


def test_removing_a_class_removes_its_negatives_and_no_other_example():
    bank = Bank()
    (
        add_example(bank, "a"),
        add_example(bank, "a", negative=True),
        add_example(bank, "", negative=True),
        add_example(bank, "b"),
    )
    assert bank.remove_class("a") == 2
    assert [(support.class_name, support.label) for support in bank.list_supports()] == [("", NONE), ("b", 2)]


def test_a_removed_example_leaves_no_trace_in_the_file(tmp_path):
    bank = Bank(tmp_path / "a.bank")
    bank.remove_support(add_example(bank, "my secret prototype").id)
    assert b"my secret prototype" not in (tmp_path / "a.bank").read_bytes()


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a database"),
        (lambda path: execute_sql(path, "CREATE TABLE theirs (a)"), "another program"),
        (lambda path: execute_sql(path, "PRAGMA application_id = 7"), "not a bank"),
        (lambda path: (Bank(path).close(), execute_sql(path, "PRAGMA user_version = 99")), "format 99"),
    ],
)
def test_a_file_that_is_not_a_supported_bank_is_refused_and_unmodified(tmp_path, corrupt, cause):
    path = tmp_path / "a.bank"
    corrupt(path)
    before = path.read_bytes()
    with pytest.raises(BankError, match=rf"a\.bank.*{cause}"):
        Bank(path)
    assert path.read_bytes() == before


def test_a_full_disk_fails_the_change_and_keeps_the_rest(tmp_path):
    bank = Bank(tmp_path / "a.bank")
    add_example(bank, "a")
    bank._file.execute("PRAGMA max_page_count = 1")
    large = Frame.from_points(RNG.random((50_000, 3)))
    with pytest.raises(BankError, match="full"):
        bank.add("b", large, large.valid, BOX, False, {})
    assert [support.class_name for support in Bank(tmp_path / "a.bank").list_supports()] == ["a"]


def test_each_limit_is_refused_by_name_and_changes_nothing():
    bank = Bank()
    with pytest.raises(ValueError, match="at most 200 characters, and this one has 201"):
        add_example(bank, "é" * 201)
    for index in range(MAX_CLASSES):
        add_example(bank, f"{index:é>200}")
    with pytest.raises(ValueError, match="at most 200 characters"):
        bank.rename_class(f"{0:é>200}", "é" * 201)
    with pytest.raises(ValueError, match="at most 250 classes"):
        add_example(bank, "one more")
    for _ in range(MAX_EXAMPLES - MAX_CLASSES):
        add_example(bank, f"{0:é>200}")
    with pytest.raises(ValueError, match="at most 2500 examples"):
        add_example(bank, "", negative=True)
    assert len(bank.list_supports()) == MAX_EXAMPLES


def test_a_limit_is_refused_before_the_frame_is_processed():
    with pytest.raises(ValueError, match="at most 200 characters"):
        FewShot3D.load().add_support("x" * 10**5, Frame.from_points(np.zeros((0, 3))))


def test_a_copy_that_would_exceed_a_limit_adds_nothing():
    source, target = Bank(), Bank()
    add_example(source, "a"), add_example(source, "b")
    for index in range(MAX_CLASSES - 1):
        add_example(target, str(index))
    with pytest.raises(ValueError, match="at most 250 classes"):
        target.copy_from(source, source.list_supports())
    assert len(target.list_supports()) == MAX_CLASSES - 1


def test_the_last_label_is_below_none(tmp_path):
    add_example(bank := Bank(tmp_path / "a.bank"), "a")
    execute_sql(tmp_path / "a.bank", f"UPDATE sqlite_sequence SET seq = {NONE - 2}")
    assert add_example(bank, "b").label == NONE - 1
    with pytest.raises(ValueError, match="assigned all 65534 labels"):
        add_example(bank, "c")


def detect_names(model, view):
    return sorted(detection.name for detection in model(view.frame).detections)


def test_a_bank_opens_under_another_model(tmp_path, taught_view, later_view):
    other = FewShot3D(Network(preset_config("metadet3d")), tmp_path / "a.bank")
    other.add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
    assert detect_names(FewShot3D.load(bank=tmp_path / "a.bank"), later_view) == ["ball"]


def test_a_damaged_cache_is_recomputed(tmp_path, taught_view, later_view):
    FewShot3D.load(bank=tmp_path / "a.bank").add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
    corrupted = "CAST(substr(tensors, 1, 999) || x'ffffffffffffffff' || substr(tensors, 1008) AS BLOB)"  # a NaN
    execute_sql(tmp_path / "a.bank", f"UPDATE lessons SET tensors = {corrupted}")
    assert detect_names(FewShot3D.load(bank=tmp_path / "a.bank"), later_view) == ["ball"]


def test_two_models_on_one_bank_see_each_others_changes(tmp_path, taught_view, later_view):
    first, second = (FewShot3D.load(bank=tmp_path / "a.bank") for _ in range(2))
    first.add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
    assert detect_names(second, later_view) == ["ball"]
    second.remove_class("ball")
    assert detect_names(first, later_view) == []


def test_a_bank_of_format_1_opens_with_all_examples(tmp_path, later_view):
    model = FewShot3D.load(bank=shutil.copy(FORMAT_1_BANK, tmp_path))
    listed = [(support.class_name, support.label, support.negative) for support in model.list_supports()]
    assert listed == [("ball", 2, False), ("boîte à céréales", 3, False), ("ball", 2, True), ("", NONE, True)]
    assert detect_names(model, later_view) == ["ball", "boîte à céréales"]


def test_the_instance_branch_finds_the_classes_of_a_format_1_bank_without_new_teaching(tmp_path, later_view):
    model = FewShot3D.load(bank=shutil.copy(FORMAT_1_BANK, tmp_path))
    fitted = model.get_fitted(colored=True).state
    assert fitted.instance is not None and fitted.category is None
    detections = sorted(model(later_view.frame).detections, key=lambda detection: detection.name)
    assert [detection.name for detection in detections] == ["ball", "boîte à céréales"]
    for detection, scene_name in zip(detections, ["ball", "cereal box"], strict=True):
        assert np.linalg.norm(detection.box.center - later_view.box(scene_name).center) < 0.03
