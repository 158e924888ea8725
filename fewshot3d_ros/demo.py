"""Play a scene, teach the object in the centre of the view through add_support, and print the node's detections."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from fewshot3d_ros.transport import restrict_to_localhost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a recording; by default a generated tabletop")
    parser.add_argument("--name", help="the class name of the object")
    parser.add_argument("--frames", type=int, default=12, help="how many frames to print after teaching")
    parser.add_argument("--picture", type=Path, default=Path("out/demo.png"), help="where to save the debug image")
    arguments = parser.parse_args()
    class_name = arguments.name or ("object" if arguments.folder else "mug")

    restrict_to_localhost()
    from fewshot3d_ros.tools.demo_client import run_demo  # importing rclpy loads RMW_IMPLEMENTATION

    try:
        with suppress(KeyboardInterrupt):
            run_demo(arguments.folder, class_name, arguments.frames, arguments.picture)
    except (RuntimeError, TimeoutError, ValueError) as error:
        sys.exit(f"The demo failed. {error}")


if __name__ == "__main__":
    main()
