import numpy as np
import pytest
from rclpy.exceptions import InvalidHandle
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_ros import compat
from fewshot3d_ros.compat import serialize_cloud
from fewshot3d_ros.sensor_messages import build_cloud_message

CLOUD = Header(frame_id="camera"), Frame.from_points(np.random.default_rng(0).random((100_000, 3)))


@pytest.mark.parametrize("through_rcl", [True, False])
def test_a_serialized_cloud_arrives_as_its_message(sandbox, monkeypatch, through_rcl):
    assert compat._RCL_PUBLISH is not None
    if not through_rcl:
        monkeypatch.setattr(compat, "_RCL_PUBLISH", None)
    publisher, received = (
        sandbox.node.create_publisher(PointCloud2, "cloud", 2),
        sandbox.collect_messages(PointCloud2, "cloud"),
    )
    sandbox.wait_until(publisher.get_subscription_count, "discovery")
    compat.publish_serialized(publisher, serialize_cloud(*CLOUD))
    assert sandbox.wait_until(lambda: received, "the cloud") == [build_cloud_message(*CLOUD)]


def test_a_destroyed_publisher_is_refused(sandbox):
    publisher = sandbox.node.create_publisher(PointCloud2, "cloud", 2)
    sandbox.node.destroy_publisher(publisher)
    with pytest.raises(InvalidHandle):
        compat.publish_serialized(publisher, serialize_cloud(*CLOUD))
