import re
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from fewshot3d_core import Box
from fewshot3d_core.cli.main import app
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.simulation.config import SimulationConfig, read_simulation_config
from fewshot3d_core.simulation.library import find_mesh_assets
from fewshot3d_core.simulation.mesh import MeshInstance, cast_rays
from fewshot3d_core.simulation.simulator import Simulator, write_simulation

CAMERA = {"width": 96, "height": 72}
LIDAR = {"kind": "lidar", "rings": 32, "columns": 256}
EXACT_CAMERA, EXACT_LIDAR = {**CAMERA, "noise_at_1m_m": 0, "holes": 0}, {**LIDAR, "noise_m": 0, "holes": 0}
SMALL_CLASSES = {
    shape: {"shape": shape, "size_m": [[0.08, 0.25]] * 3} for shape in ("cylinder", "ellipsoid", "prism", "vase", "bin")
}
LARGE_CLASSES = {
    shape: {"shape": shape, "size_m": [[0.4, 1.2]] * 3, "place": place}
    for shape, place in (("cuboid", "wall"), ("rack", "hung"), ("steps", "floor"))
}
# A y-up sheet, 2 wide and 4 high, and a fin that reaches 1 behind it.
OBJ = "mtllib m.mtl\nusemtl m\nv 0 0 0\nv 2 0 0\nv 2 4 0\nv 0 4 0\nv 0 0 -1\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
OBJ += "f 1/1 2/2 3/3\nf 1/1 3/3 4/4\nf 1/1 5/2 4/4\n"


def build_config(scene_kind="room", sensor=CAMERA, **settings):
    classes = SMALL_CLASSES | LARGE_CLASSES if scene_kind == "room" else SMALL_CLASSES
    return SimulationConfig(
        **{"scene": scene_kind, "classes": classes, "sensor": sensor, "min_box_points": 5, **settings}
    )


@pytest.fixture
def library(tmp_path):
    texture = BytesIO()
    Image.fromarray(np.repeat(np.uint8([[[255, 0, 0]] * 8, [[0, 0, 255]] * 8]), 4, axis=0)).save(texture, "png")
    catalog = ""
    for number, (name, rotation) in enumerate(
        [("Caf\\u00e9 sign", ""), ("Bed", ""), ("Turned", "-1 0 0 0 -1 0 0 0 1")]
    ):
        fields = {"id": f"lib#{number}", "name": name, "model": "/m/m.obj", "width": 60, "depth": 30, "height": 90}
        catalog += "".join(
            f"{key}#{number}={value}\r\n" for key, value in (fields | {"modelRotation": rotation}).items() if value
        )
    with zipfile.ZipFile(tmp_path / "lib.sh3f", "w") as archive:
        archive.writestr("PluginFurnitureCatalog.properties", catalog)
        archive.writestr("m/m.obj", OBJ)
        archive.writestr("m/m.mtl", "newmtl m\nKd 1 1 1\nmap_Kd m.png\n")
        archive.writestr("m/m.png", texture.getvalue())
    return tmp_path


@pytest.mark.parametrize(
    "scene_kind, sensor", [("room", EXACT_CAMERA), ("room", EXACT_LIDAR), ("tabletop", EXACT_CAMERA)]
)
def test_labels_instances_and_boxes_agree(scene_kind, sensor):
    simulator = Simulator(build_config(scene_kind, sensor))
    for scene in map(simulator.render_scene, range(6)):
        assert scene.boxes
        for i, labeled_box in enumerate(scene.boxes):
            instance_mask = scene.instances == labeled_box.instance
            assert instance_mask.sum() >= 5 and (scene.labels[instance_mask] == labeled_box.label).all()
            assert labeled_box.box.contains(scene.xyz[instance_mask], 1e-3).all()
            assert labeled_box.box.rotation[2, 2] == pytest.approx(1)
            assert all(compute_upright_iou(labeled_box.box, other.box) < 1e-6 for other in scene.boxes[:i])
        assert scene.frame.pose[:3, 3] == pytest.approx(0)


def test_boxes_are_of_whole_objects_that_stand_on_the_floor():
    settings = build_config(
        sensor=EXACT_CAMERA,
        classes={"a": {"shape": "cuboid", "size_m": [[0.5, 0.5], [0.7, 0.7], [0.9, 0.9]], "place": "floor"}},
    )
    scene = Simulator(settings).render_scene(0)
    floor = scene.xyz[scene.labels == settings.class_names.index("floor"), 2]
    assert np.ptp(floor) < 1e-4
    for labeled_box in scene.boxes:
        assert labeled_box.box.size == pytest.approx([0.5, 0.7, 0.9])
        assert labeled_box.box.center[2] == pytest.approx(floor[0] + 0.45, abs=1e-4)


@pytest.mark.parametrize("sensor, min_error_m, max_error_m", [(EXACT_CAMERA, 0, 1e-5), (CAMERA, 5e-5, 0.01)])
def test_support_plane_is_unlabeled_and_has_the_sensor_noise(sensor, min_error_m, max_error_m):
    scene = Simulator(build_config("tabletop", sensor)).render_scene(0)
    assert ((scene.labels == -1) == (scene.instances == -1)).all()
    heights = scene.xyz[scene.labels == -1, 2]
    assert min_error_m <= np.median(np.abs(heights - np.median(heights))) < max_error_m


@pytest.mark.parametrize(
    "sensor, has_dropout", [(EXACT_CAMERA, False), (CAMERA, True), (EXACT_LIDAR, False), (LIDAR, True)]
)
def test_a_closed_room_has_dropout_only_from_the_sensor(sensor, has_dropout):
    assert (
        Simulator(build_config(sensor={**sensor, "range_m": [0.01, 20]})).render_scene(1).frame.valid.mean() < 0.999
    ) == has_dropout


def test_views_show_one_layout_from_several_viewpoints():
    simulator = Simulator(build_config("tabletop", views=2))
    first, second, third = (
        {tuple(labeled_box.box.size) for labeled_box in simulator.render_scene(i).boxes} for i in range(3)
    )
    assert first & second and not first & third
    assert not np.allclose(simulator.render_scene(0).frame.pose, simulator.render_scene(1).frame.pose)


def test_a_scene_depends_only_on_seed_and_index():
    simulator = Simulator(build_config())
    other, second = simulator.render_scene(0), simulator.render_scene(1)
    assert np.array_equal(Simulator(build_config()).render_scene(1).frame.color, second.frame.color)
    assert not np.array_equal(other.frame.color, second.frame.color)
    assert not np.array_equal(Simulator(build_config(), seed=1).render_scene(1).frame.color, second.frame.color)


@pytest.mark.parametrize("sensor", [CAMERA, LIDAR])
def test_written_scenes_load_as_a_data_set(tmp_path, sensor):
    write_simulation(build_config(sensor=sensor), tmp_path, range(3), dev_every=3)
    dataset, original = (
        open_dataset(DatasetConfig(kind="frames", root=tmp_path)),
        Simulator(build_config(sensor=sensor)).render_scene(1),
    )
    assert dataset.names == ("000000", "000001")
    np.testing.assert_allclose(dataset[1].xyz, original.xyz, atol=1e-3)
    assert np.array_equal(dataset[1].labels, original.labels) and np.array_equal(
        dataset[1].instances, original.instances
    )
    np.testing.assert_allclose(
        [labeled_box.box.corners() for labeled_box in dataset[1].boxes],
        [labeled_box.box.corners() for labeled_box in original.boxes],
        atol=1e-5,
    )


@pytest.mark.parametrize("number, top_color", [(0, [255, 0, 0]), (2, [0, 0, 255])])
def test_catalog_meshes_get_their_size_front_and_texture(library, number, top_color):
    mesh = find_mesh_assets(library, "y")[number].mesh
    assert mesh.size == pytest.approx([0.3, 0.6, 0.9])
    hits = cast_rays(
        [MeshInstance(mesh, Box([0, 0, 0], mesh.size), 0)],
        np.array([1.15, 0, 0]),
        np.float32([[-1, 0.1, 0.25], [1, 0, 0]]),
    )
    assert hits.distances.tolist() == pytest.approx([1, np.inf])
    assert hits.albedo[0].tolist() == top_color


@pytest.mark.parametrize("up, size", [("y", [1, 2, 4]), ("z", [2, 4, 1])])
@pytest.mark.parametrize("file, text", [("a.obj", OBJ), ("train/a.off", "OFF\n3 1 0\n0 0 0\n2 4 0\n0 0 1\n3 0 1 2\n")])
def test_meshes_in_a_directory_are_named_by_their_subdirectory(tmp_path, up, size, file, text):
    (tmp_path / "sign" / file).parent.mkdir(parents=True)
    (tmp_path / "sign" / file).write_text(text)
    (model,) = find_mesh_assets(tmp_path, up)
    assert (model.id, model.name, model.mesh.size.tolist()) == (f"sign/{file}", "sign", size)


def test_only_allowed_meshes_are_read(library):
    for name in ("bed/broken.obj", "café sign/broken.obj"):
        (library / name).parent.mkdir()
        (library / name).write_text("not a mesh")
    settings = {"libraries": [library], "classes": {"sign": {"meshes": ["CAFÉ SIGN"], "place": "floor"}}, "stretch": 0}
    scene = Simulator(build_config(**settings, furniture=[40, 40], exclude=["café sign/broken.obj"])).render_scene(0)
    assert scene.boxes[0].box.size == pytest.approx([0.3, 0.6, 0.9])
    with pytest.raises(ValueError, match=r"broken\.obj contains no triangles"):
        Simulator(build_config(**settings, furniture=[40, 40])).render_scene(0)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"classes": {"a": {"meshes": ["Sign"]}}}, r"no library has a mesh named \['Sign'\]"),
        ({"exclude": ["lib#9"]}, "which no library has"),
        ({"libraries": ["nowhere"]}, "apt install sweethome3d-furniture"),
        ({"classes": {"a": {"shape": "cuboid"}}}, "either meshes, or shape and size_m"),
        ({"classes": {"a": {"shape": "cuboid", "size_m": [[20, 30]] * 3}}}, "objects are in metres"),
        ({"scene": "tabletop", "classes": LARGE_CLASSES}, "every class has place 'top'"),
        ({"clutter": [5, 2]}, "minimum, maximum"),
    ],
)
def test_invalid_settings_are_refused_and_nothing_is_written(library, settings, message):
    with pytest.raises(ValueError, match=message):
        write_simulation(
            build_config(**{"libraries": [library], "clutter": [1, 1], **settings}), library / "out", range(1)
        )
    assert not (library / "out").exists()


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("experiments/simulation/*.yaml")), ids=lambda path: path.stem
)
def test_shipped_configs_allow_no_novel_class(path):
    novel = (
        r"\b(bed|bedside|crib|futon|mattress|convertible|table|"
        r"night ?stand|toilets?|bidet|urinal|potty|lamp|light|lantern|"
        r"tv|television|screen|imac|sink|(wash)?basin|vanity|lavatory|fridge|refrigerator|freezer|pillow|cushion|"
        r"(hand)?bag|backpack|briefcase|suitcase)\b"
    )
    names = [text for name, entry in read_simulation_config(path).classes.items() for text in (name, *entry.meshes)]
    assert len(names) > 5 and not [name for name in names if re.search(novel, name.replace("_", " "), re.IGNORECASE)]


def test_the_command_keeps_class_names_as_typed_and_never_overwrites(tmp_path):
    entry = "{shape: cuboid, size_m: [[0.1, 0.2], [0.1, 0.2], [0.1, 0.2]]}"
    (tmp_path / "c.yaml").write_text(f"scene: tabletop\nsensor: {CAMERA}\nclasses:\n  no: {entry}\n  0123: {entry}\n")
    arguments = ["simulate", str(tmp_path / "c.yaml"), str(tmp_path / "out"), "--scenes", "2"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    second_run = CliRunner().invoke(app, arguments)
    assert second_run.exit_code == 1 and "not an empty" in second_run.output
    dataset = open_dataset(DatasetConfig(kind="frames", root=tmp_path / "out"))
    assert (dataset.classes, len(dataset)) == (("no", "0123"), 2)
