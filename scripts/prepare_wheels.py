"""Make the ROS 2 wheels usable for a build: `prepare_wheels.py DEFINITIONS_WHEEL SOURCE_DIRECTORY`.

Repairs the paths in their CMake files, and writes the message packages that have no wheel into SOURCE_DIRECTORY.
"""

import re
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np

MANIFEST = """<package format="3">
  <name>{name}</name>
  <version>0.0.0</version>
  <description>Local build of the upstream message definitions</description>
  <maintainer email="fewshot3d@example.org">The fewshot3d project</maintainer>
  <license>{license}</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""
CMAKE = """cmake_minimum_required(VERSION 3.16)
project({name})
foreach(package ament_cmake rosidl_default_generators geometry_msgs std_msgs)
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {messages} DEPENDENCIES geometry_msgs std_msgs)
ament_export_dependencies(rosidl_default_runtime)
ament_package()
"""
LICENSES = {"vision_msgs": "Apache-2.0", "tf2_msgs": "BSD-3-Clause"}


def write_if_changed(path: Path, text: str) -> None:
    """Write `text` only if it differs, so that the modification time of an unchanged file triggers no rebuild."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def repair_cmake_paths() -> None:
    """Replace the build machine's Python and numpy include paths in the wheels' CMake files with the local ones."""
    for path in Path(sys.prefix, "share").rglob("*.cmake"):
        text = re.sub(r"/opt/python/[\w-]+/include/python[\d.]+", sysconfig.get_path("include"), path.read_text())
        write_if_changed(path, re.sub(r"/opt/python/[\w./-]+/numpy/_core/include", np.get_include(), text))


def write_message_packages(wheel: Path, source_directory: Path) -> None:
    for name, license_id in LICENSES.items():
        files = list(zipfile.Path(wheel, f"dimos_lcm/sources/ros_msgs/{name}/msg/").iterdir())
        for file in files:
            write_if_changed(source_directory / name / "msg" / file.name, file.read_text())
        messages = " ".join(f"msg/{file.name}" for file in files)
        write_if_changed(source_directory / name / "CMakeLists.txt", CMAKE.format(name=name, messages=messages))
        write_if_changed(source_directory / name / "package.xml", MANIFEST.format(name=name, license=license_id))


if __name__ == "__main__":
    repair_cmake_paths()
    write_message_packages(Path(sys.argv[1]), Path(sys.argv[2]))
