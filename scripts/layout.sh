# The output directories of scripts/setup. Each sourced ROS 2 distribution has its own, separate from those of the wheels.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv${ROS_DISTRO:+-$ROS_DISTRO}
workspace=$root/build/${ROS_DISTRO:-ros-wheels}
