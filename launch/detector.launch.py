"""Start the detector, and RViz if asked. `ros2 launch fewshot3d_ros detector.launch.py -s` lists the arguments."""

import shlex
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.events.process import ProcessExited
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import Action, LaunchContext, LaunchDescription

CONFIG_DIRECTORY = Path(get_package_share_directory("fewshot3d_ros"), "config")
TOPICS = {
    "depth_topic": "depth/image",
    "depth_info_topic": "depth/camera_info",
    "color_topic": "color/image",
    "color_info_topic": "color/camera_info",
    "points_topic": "points",
}
CAMERAS = yaml.safe_load((CONFIG_DIRECTORY / "cameras.yaml").read_text())
PARAMETERS = {
    "preset": "A preset's name, or the path of a checkpoint",
    "device": "auto, cpu, cuda or cuda:N",
    "threads": "How many CPU cores the model may use, or 0 for all",
    "quality": "1 to 4, which multiplies the number of image patches",
    "bank_path": "The file of taught examples",
    "fixed_frame": "A tf2 frame whose z is up, for all outputs",
}
INTEGER_PARAMETERS = ("threads", "quality")
BOOLEAN_PARAMETERS = {
    "autostart": "Configure and activate without a lifecycle manager",
    "publish_tf": "Broadcast a TF frame for each track",
    "use_sim_time": "Follow /clock",
}
BOOLEAN_CHOICES = ["true", "false", "True", "False"]


def generate_launch_description() -> LaunchDescription:
    def declare_argument(name: str, description: str, default: str = "", choices: list[str] | None = None) -> Action:
        return DeclareLaunchArgument(name, default_value=default, description=description, choices=choices)

    return LaunchDescription(
        [
            declare_argument(
                "camera", "Subscribe to this driver's topics; see config/cameras.yaml", "none", ["none", *CAMERAS]
            ),
            declare_argument("camera_prefix", "What the driver's topics start with, if not its default"),
            *(declare_argument(name, f"The topic to read as {topic}") for name, topic in TOPICS.items()),
            *(declare_argument(name, f"{text}; overrides the parameter file") for name, text in PARAMETERS.items()),
            *(
                declare_argument(name, f"{text}; overrides the parameter file", "", ["", *BOOLEAN_CHOICES])
                for name, text in BOOLEAN_PARAMETERS.items()
            ),
            declare_argument("params_file", "The node's parameters", str(CONFIG_DIRECTORY / "detector.yaml")),
            declare_argument("namespace", "The namespace of the node, its topics and its services"),
            declare_argument("python", "The interpreter that has torch; by default, python3 on the PATH"),
            declare_argument("rviz", "Also start RViz", "false", BOOLEAN_CHOICES),
            OpaqueFunction(function=create_nodes),
        ]
    )


def create_nodes(context: LaunchContext) -> list[Action]:
    arguments = {name: value for name, value in context.launch_configurations.items() if value}
    params_file = Path(arguments["params_file"]).expanduser()
    if not params_file.is_file():  # launch_ros would only warn, and run with the defaults
        raise RuntimeError(f"params_file {params_file} does not exist")
    camera = CAMERAS.get(arguments["camera"], {})
    prefix = arguments.get("camera_prefix", camera.get("prefix", "")).rstrip("/")
    arguments = {name: f"{prefix}/{topic}" for name, topic in camera.get("topics", {}).items()} | arguments
    overrides = {name: convert_parameter(name, arguments[name]) for name in PARAMETERS if name in arguments}
    booleans = camera.get("parameters", {}) | {
        n: arguments[n].lower() == "true" for n in BOOLEAN_PARAMETERS if n in arguments
    }
    detector = Node(
        package="fewshot3d_ros",
        executable="detector_node",
        name="fewshot3d",
        namespace=arguments.get("namespace"),
        prefix=shlex.quote(str(Path(arguments["python"]).expanduser())) if "python" in arguments else None,
        parameters=[params_file, overrides | booleans],
        remappings=[(topic, arguments[name]) for name, topic in TOPICS.items() if name in arguments],
        output="screen",
        on_exit=on_detector_exit,
    )
    if arguments["rviz"].lower() == "false":
        return [detector]
    frame = arguments.get("fixed_frame", camera.get("frame", "camera_link"))
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=arguments.get("namespace"),
        arguments=["-d", str(CONFIG_DIRECTORY / "detector.rviz"), "-f", frame],
        parameters=[{"use_sim_time": booleans.get("use_sim_time", False)}],
    )
    return [rviz, detector]


def convert_parameter(name: str, text: str) -> int | ParameterValue:
    """Return an int for a decimal integer parameter, and otherwise a string that is not parsed as YAML."""
    return int(text) if name in INTEGER_PARAMETERS and text.isdecimal() else ParameterValue(text, value_type=str)


def on_detector_exit(event: ProcessExited, context: LaunchContext) -> Action | None:
    """Propagate the detector's exit. Launch would otherwise exit with status 0, and systemd would not restart it."""
    if context.is_shutdown:
        return None
    if event.returncode:
        raise RuntimeError(f"The detector exited with status {event.returncode}")
    return Shutdown(reason="The detector was stopped")
