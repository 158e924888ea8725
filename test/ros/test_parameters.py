import re
from pathlib import Path

import pytest
import rclpy
import yaml
from rclpy.parameter import Parameter

from fewshot3d_ros.parameters import ConfigParameters, LiveConfig, NodeConfig
from fewshot3d_ros.tools.sandbox import Sandbox

ROOT = Path(__file__).parents[2]
FIELDS = NodeConfig.model_fields | LiveConfig.model_fields


@pytest.fixture(scope="module")
def create_node():
    """A factory from ROS arguments to a node, its read-only parameters and its live parameters."""
    nodes = []

    def create(*arguments):
        nodes.append(rclpy.create_node("fewshot3d", context=sandbox.node.context, cli_args=["--ros-args", *arguments]))
        return (
            nodes[-1],
            ConfigParameters(nodes[-1], NodeConfig),
            ConfigParameters(nodes[-1], LiveConfig, read_only=False),
        )

    with Sandbox() as sandbox:
        yield create
        for node in nodes:
            node.destroy_node()


def test_the_shipped_file_names_every_parameter_at_its_default(create_node):
    path = ROOT / "config" / "detector.yaml"
    _, fixed, live = create_node("--params-file", str(path))
    assert (fixed.read_config(), live.read_config()) == (NodeConfig(), LiveConfig())
    assert set(re.findall(r"^    (?:# )?([a-z_]+): ", path.read_text(), re.MULTILINE)) == FIELDS.keys()


def test_the_manuals_table_has_every_parameter_with_its_default_and_range(create_node):
    node, *_ = create_node()
    table = (ROOT / "docs" / "ros.md").read_text().split("## Parameters")[1].split("\n## ")[0]
    rows = {row[0]: row[1:] for row in re.findall(r"^\| `(\w+)` \|(.*?)\|(.*?)\|(.*?)\|", table, re.MULTILINE)}
    assert rows.keys() == FIELDS.keys()
    for name, (default, limits, live) in rows.items():
        descriptor = node.describe_parameter(name)
        assert descriptor.description
        ranges = [*descriptor.floating_point_range, *descriptor.integer_range]
        assert limits.strip() == "".join(f"{r.from_value:g} to {r.to_value:g}" for r in ranges)
        assert live.strip() == ("" if descriptor.read_only else "yes")
        if name not in ("bank_path", "min_score"):
            assert yaml.safe_load(default.strip(" `")) == node.get_parameter(name).value


def test_the_bank_is_under_the_ros_home(monkeypatch):
    monkeypatch.setenv("ROS_HOME", "/data/ros")
    assert NodeConfig().bank_path == "/data/ros/fewshot3d/default.bank"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("min_score", 0.7, 0.7),
        ("min_score", 1, 1),
        ("teach_class", "no", "no"),
        ("classes", ["mug", "tasse à café"], ("mug", "tasse à café")),
        ("classes", [], ()),
        ("exclude_boxes", ["tool0 0 0 .1 .1 .1 .2 -1.5"], ("tool0 0 0 .1 .1 .1 .2 -1.5",)),
    ],
)
def test_a_valid_change_applies(create_node, name, value, expected):
    node, _, live = create_node()
    assert node.set_parameters([Parameter(name, value=value)])[0].successful
    assert live.read_config() == LiveConfig(**{name: expected})


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("min_score", 70.0, "range"),
        ("min_score", 70, "less than or equal to 1"),
        ("min_score", float("nan"), "nan"),
        ("min_score", True, "number"),
        ("min_score", None, "deleted"),
        ("teach_class", False, "string"),  # what the ROS CLI makes of an unquoted no
        ("classes", "mug", "a list"),
        ("classes", [83], "string"),
        ("max_range_m", 0.1, "above min_range_m"),
        ("include_boxes", ["0 0 0 1 1 1 0"], "FRAME X Y Z"),
        ("include_boxes", ["base_link 0 0 0 1 1"], "FRAME X Y Z"),
        ("exclude_boxes", ["base_link 0 0 0 1 1 -1"], "positive"),
        ("exclude_boxes", ["base_link 0 0 nan 1 1 1"], "finite"),
        ("device", "cpu", "read-only"),
        ("quality", 2, "read-only"),
    ],
)
def test_an_invalid_change_is_refused_by_name(create_node, name, value, cause):
    node, _, live = create_node("-p", "min_range_m:=0.2")
    (result,) = node.set_parameters([Parameter(name, value=value)])
    assert not result.successful and name in result.reason and cause in result.reason
    assert live.read_config() == LiveConfig(min_range_m=0.2)


@pytest.mark.parametrize(
    "setting",
    [
        "tf_timeout_s:=-1.0",
        "tf_timeout_s:=soon",
        "input:=lidar",
        "smoothing:=2",
        "threads:=-1",
        "quality:=5",
        "quality:=1.5",
    ],
)
def test_an_invalid_initial_value_is_refused_by_name(create_node, setting):
    with pytest.raises(ValueError, match=setting.split(":")[0]):
        create_node("-p", setting)
