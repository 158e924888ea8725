"""The demo's client: it starts the detector and the player in a sandbox, teaches, and prints the detections."""

from functools import partial
from pathlib import Path

import PIL.Image
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection3D, Detection3DArray

from fewshot3d_core.datasets.recording import open_recording
from fewshot3d_core.formats.image_messages import read_color
from fewshot3d_core.simulation.demo_scene import write_demo_recording
from fewshot3d_core.text import escape_unprintable
from fewshot3d_ros.conversions import read_box, stamp_to_seconds
from fewshot3d_ros.srv import AddSupport
from fewshot3d_ros.tools.sandbox import Sandbox


def run_demo(recording_directory: Path | None, class_name: str, frame_count: int, image_path: Path) -> None:
    """Teach `class_name`, print the next `frame_count` frames' detections, and save a debug image to `image_path`."""
    if recording_directory is not None:
        open_recording(recording_directory)  # raises for an invalid directory before the model loads
    with Sandbox() as sandbox:
        print("Starting the detector; the first run downloads its model.")
        sandbox.start_node("detector_node", input_timeout_s=60.0)
        if recording_directory is None:
            recording_directory = sandbox.directory / "scene"
            write_demo_recording(recording_directory, frames=24, rate_hz=5)
        detections = sandbox.collect_messages(Detection3DArray, "detections")
        images = sandbox.collect_messages(Image, "debug_image", 2)
        sandbox.wait_for_detector()
        sandbox.start_node("player_node", folder=str(recording_directory))
        sandbox.wait_until(lambda: detections, "the first frame")

        print(f"Calling add_support with class_name {class_name!r}")
        response = sandbox.call_service(AddSupport, "add_support", class_name=class_name)
        if not response.success:
            raise RuntimeError(response.message)
        taught_s = sandbox.node.get_clock().now().nanoseconds * 1e-9

        detected_stamps = []
        for index in range(frame_count):
            message = sandbox.wait_until(partial(_filter_messages, detections, taught_s, index), "detections")[0]
            print(f"Frame {index + 1:2}: {'; '.join(map(_format_detection, message.detections)) or 'nothing'}")
            detected_stamps += [message.header.stamp] if message.detections else []
        later_images = sandbox.wait_until(partial(_filter_messages, images, taught_s), "a debug image")

    image = ([image for image in later_images if image.header.stamp in detected_stamps] or later_images)[-1]
    image_path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(read_color(image)).save(image_path)
    print(f"Found {class_name!r} in {len(detected_stamps)} of {frame_count} frames. Picture: {image_path}")


def _filter_messages(messages: list, after_s: float, skip_count: int = 0) -> list:
    """Return the messages stamped after `after_s`, without the first `skip_count`."""
    return [message for message in messages if stamp_to_seconds(message.header.stamp) > after_s][skip_count:]


def _format_detection(detection: Detection3D) -> str:
    hypothesis, box = detection.results[0].hypothesis, read_box(detection.bbox)
    center, size = ", ".join(f"{v:+.2f}" for v in box.center), " x ".join(f"{v:.2f}" for v in box.size)
    return f"{escape_unprintable(hypothesis.class_id)} {hypothesis.score:.2f} at ({center}), {size} m"
