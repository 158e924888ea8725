"""Teach the object that a recording circles, by its name alone, and count the frames with exactly one box on it.

    scripts/run python benchmarks/cabinet_stream.py FOLDER --intrinsics "535.4 539.2 320.1 247.6"

FOLDER is TUM RGB-D's fr3/cabinet, or any recording with poses that circles one object standing free on a floor. The
player and the detector run as separate processes. The poses serve to fuse the depth into a reference box, and to carry
each detection into the world for comparison. The detector sees them only with --fixed-frame, which needs tf2_ros.
"""

import argparse
from pathlib import Path

import numpy as np
import PIL.Image
from fewshot3d_ros.srv import AddSupport, ListSupports
from scipy import ndimage
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import BoundingBox3D, Detection3DArray

from fewshot3d_core import Box, Frame
from fewshot3d_core.datasets.recording import open_recording
from fewshot3d_core.formats.image_messages import read_color
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_ros.conversions import read_box, read_transform, stamp_to_seconds
from fewshot3d_ros.tools.camera_publisher import BODY_FROM_OPTICAL, WORLD_FRAME
from fewshot3d_ros.tools.sandbox import Sandbox

CELL_SIZE_M = 0.03
MIN_IOU = 0.25
MAX_TILT_DEG = 15


def estimate_reference_box(frames: list[Frame]) -> Box:
    """The smallest upright box around the connected points above the floor where the optical axes intersect."""
    poses = np.array([frame.pose for frame in frames])
    ray_projectors = np.eye(3) - poses[:, :3, 2, None] * poses[:, None, :3, 2]
    focus = np.linalg.solve(ray_projectors.sum(0), (ray_projectors @ poses[:, :3, 3, None]).sum(0))[:, 0]
    xyz = np.concatenate([frame.posed_xyz()[::6, ::6][frame.valid[::6, ::6]] for frame in frames])
    xyz = xyz[np.abs(xyz - focus)[:, :2].max(1) < 1.5]
    counts, edges = np.histogram(xyz[:, 2], np.arange(xyz[:, 2].min(), focus[2], 0.01))
    floor_z = edges[counts.argmax()]

    xyz = xyz[xyz[:, 2] > floor_z + 0.1]
    cells = tuple(((xyz[:, :2] - focus[:2] + 1.5) / CELL_SIZE_M).astype(int).T)
    density = np.zeros((101, 101))
    np.add.at(density, cells, 1)
    components, _ = ndimage.label(density > len(frames))
    xyz = xyz[components[cells] == components[50, 50]]

    def fit_box(yaw: float) -> Box:
        low, high = np.percentile(xyz @ build_yaw_rotation(yaw), [1, 99], axis=0)
        low[2] = floor_z
        return Box(build_yaw_rotation(yaw) @ (low + high) / 2, high - low, yaw)

    return min(map(fit_box, np.radians(range(90))), key=lambda box: box.size.prod())


def compute_iou(box: Box, reference: Box) -> float:
    is_upright = box.rotation[2, 2] > np.cos(np.radians(MAX_TILT_DEG))
    return compute_upright_iou(Box(box.center, box.size, box.yaw), reference) if is_upright else 0.0


class Playback:
    """The detector's results, each matched by its stamp and pose to a frame of the recording."""

    def __init__(self, sandbox: Sandbox, frames: list[Frame], reference: Box) -> None:
        self.sandbox, self.reference = sandbox, reference
        self.poses = np.array([frame.pose for frame in frames])
        self.transforms = sandbox.collect_messages(TFMessage, "/tf")
        self.detections = sandbox.collect_messages(Detection3DArray, "detections")
        self.debug_images = sandbox.collect_messages(Image, "debug_image", 5)

    def find_frame_index(self, stamp_s: float) -> int:
        transforms = [
            m.transforms[0] for m in self.transforms if stamp_to_seconds(m.transforms[0].header.stamp) == stamp_s
        ]
        pose = read_transform(transforms[0].transform) @ BODY_FROM_OPTICAL
        return int(np.abs(self.poses - pose).sum((1, 2)).argmin())

    def transform_to_world(self, header: Header, message: BoundingBox3D) -> Box:
        box = read_box(message)
        return (
            box
            if header.frame_id == WORLD_FRAME
            else box.transformed(self.poses[self.find_frame_index(stamp_to_seconds(header.stamp))])
        )

    def print_scores(self, title: str, support_index: int, frame_count: int, image_directory: Path) -> None:
        """Score the next `frame_count` frames. A frame with no result counts as a miss."""
        first_index = len(self.transforms)
        self.sandbox.wait_until(
            lambda: len(self.transforms) > first_index + frame_count + 1, "the recording to play", 600
        )
        stamps_s = [
            stamp_to_seconds(message.transforms[0].header.stamp)
            for message in self.transforms[first_index : first_index + frame_count]
        ]
        detections_by_stamp = {
            stamp_to_seconds(message.header.stamp): message.detections for message in self.detections
        }
        boxes_by_stamp = {
            s: [self.transform_to_world(d.header, d.bbox) for d in detections_by_stamp.get(s, [])] for s in stamps_s
        }
        ious_by_index = {
            i: [compute_iou(box, self.reference) for box in boxes_by_stamp[s]]
            for s in boxes_by_stamp
            if (i := self.find_frame_index(s)) != support_index
        }
        misses = {
            index: np.round(ious, 2).tolist()
            for index, ious in ious_by_index.items()
            if len(ious) != 1 or ious[0] < MIN_IOU
        }
        hit_count = len(ious_by_index) - len(misses)
        median_iou = np.median([max(ious, default=0) for ious in ious_by_index.values()])
        print(f"{title}: exactly one matching box in {hit_count} of {len(ious_by_index)} other frames")
        print(f"  median IoU {median_iou:.2f}; IoU of each box in the frames missed: {misses}")
        ids = {detection.id for s in stamps_s for detection in detections_by_stamp.get(s, [])}
        errors_m = [
            np.linalg.norm(box.center - self.reference.center) for boxes in boxes_by_stamp.values() for box in boxes
        ]
        print(f"  {len(ids)} id(s); the centre is at most {max(errors_m, default=np.nan):.3f} m from the reference's")
        for image in self.debug_images:
            if (stamp_s := stamp_to_seconds(image.header.stamp)) in stamps_s:
                PIL.Image.fromarray(read_color(image)).save(
                    image_directory / f"{self.find_frame_index(stamp_s):03}.jpg"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--intrinsics", default="", help="'fx fy cx cy'")
    parser.add_argument("--rate-hz", type=float, default=0.0, help="by default the recorded rate")
    parser.add_argument("--teach-at", type=int, default=0, help="the number of frames before teaching")
    parser.add_argument("--fixed-frame", action="store_true", help="give the detector the poses, through TF")
    parser.add_argument("--views", type=int, default=1, help="the number of views that add_support collects")
    parser.add_argument("--output-directory", type=Path, default=Path("out/cabinet"))
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    intrinsics = [float(value) for value in arguments.intrinsics.split()] or None
    frames = [stamped.frame for stamped in open_recording(arguments.recording, intrinsics)]
    reference = estimate_reference_box(frames)
    print(f"Reference: {reference}")

    with Sandbox() as sandbox:
        playback = Playback(sandbox, frames, reference)
        detector = sandbox.start_node("detector_node", fixed_frame=WORLD_FRAME if arguments.fixed_frame else "")
        sandbox.wait_for_detector()
        sandbox.start_node(
            "player_node", folder=str(arguments.recording), intrinsics=arguments.intrinsics, rate_hz=arguments.rate_hz
        )
        sandbox.wait_until(lambda: len(playback.detections) > arguments.teach_at, "the frame to teach on", 600)
        response = sandbox.call_service(AddSupport, "add_support", class_name="cabinet", views=arguments.views)
        if not response.success:
            raise SystemExit(response.message)
        support_index = playback.find_frame_index(stamp_to_seconds(response.header.stamp))
        support_box = playback.transform_to_world(response.header, response.box)
        print(f"Taught on frame {support_index}, IoU {compute_iou(support_box, reference):.2f}. {response.message}")
        playback.print_scores("After teaching", support_index, len(frames), arguments.output_directory)

        sandbox.stop_process(detector)
        result_count = len(playback.detections)
        sandbox.start_node("detector_node", fixed_frame=WORLD_FRAME if arguments.fixed_frame else "")
        sandbox.wait_until(lambda: len(playback.detections) > result_count + 1, "the restart", 600)
        print(
            "After a restart the bank holds",
            [s.class_name for s in sandbox.call_service(ListSupports, "list_supports").supports],
        )
        playback.print_scores("After the restart", support_index, len(frames), arguments.output_directory)


if __name__ == "__main__":
    main()
