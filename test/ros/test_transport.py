import os
from pathlib import Path

import pytest

from fewshot3d_ros.transport import allow_large_messages, restrict_to_localhost


@pytest.mark.parametrize(
    ("environment", "profile"),
    [
        ({}, "fastdds.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "fastdds_localhost.xml"),
        ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1"}, "fastdds_localhost.xml"),
        ({"ROS_DISTRO": "humble", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "fastdds.xml"),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "robot.xml"}, "robot.xml"),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"}, ""),
    ],
)
def test_the_profile_preserves_the_users_discovery_range(monkeypatch, environment, profile):
    monkeypatch.setattr(os, "environ", {"AMENT_PREFIX_PATH": os.environ["AMENT_PREFIX_PATH"]} | environment)
    allow_large_messages()
    assert Path(os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE", "")).name == profile


@pytest.mark.parametrize(("rmw", "expected"), [("rmw_zenoh_cpp", "rmw_fastrtps_cpp"), ("rmw_cyclonedds_cpp",) * 2])
def test_restrict_to_localhost_removes_servers_routers_and_profiles(monkeypatch, rmw, expected):
    names = ["ROS_DISCOVERY_SERVER", "ROS_STATIC_PEERS", "CYCLONEDDS_URI", "FASTRTPS_DEFAULT_PROFILES_FILE"]
    monkeypatch.setattr(os, "environ", dict.fromkeys(names, "robot") | {"RMW_IMPLEMENTATION": rmw})
    restrict_to_localhost()
    assert os.environ == {"RMW_IMPLEMENTATION": expected, "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
