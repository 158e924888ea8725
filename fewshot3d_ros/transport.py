"""Middleware settings in the process's environment. This module must not import rclpy, which reads some on import."""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")  # Fast DDS 2, and 3
_FAST_DDS_VARIABLES = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")
_NETWORK_VARIABLES = (
    *_FAST_DDS_VARIABLES,
    "CYCLONEDDS_URI",
    "FASTDDS_ENVIRONMENT_FILE",
    "RMW_FASTRTPS_USE_QOS_FROM_XML",
    "ROS2_EASY_MODE",
    "ROS_DISCOVERY_SERVER",
    "ROS_STATIC_PEERS",
    "ROS_SUPER_CLIENT",
)


def allow_large_messages() -> None:
    """Select a Fast DDS profile with a larger shared-memory segment, unless the user has configured the transport.

    Call it before the first node is created. A message that overflows the publisher's segment is lost, and is resent
    only with the next message or heartbeat.
    """
    if any(os.environ.get(name) for name in _FAST_DDS_VARIABLES):
        return
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    if os.environ.get("ROS_DISTRO") != "humble":  # Humble ignores the newer variable
        is_local |= os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    config_directory = Path(get_package_share_directory("fewshot3d_ros"), "config")
    profile = config_directory / ("fastdds_localhost.xml" if is_local else "fastdds.xml")
    os.environ.update(dict.fromkeys(PROFILE_VARIABLES, str(profile)))


def restrict_to_localhost() -> None:
    """Make this process and its children discover each other on localhost, without a discovery server or a router.

    Zenoh is replaced by Fast DDS only if this is called before rclpy is imported.
    """
    for name in _NETWORK_VARIABLES:
        os.environ.pop(name, None)
    if os.environ.get("RMW_IMPLEMENTATION", "").startswith("rmw_zenoh"):
        os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
