import array

import pytest
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2

from fewshot3d_ros.inputs.subscription import LATCHED, MatchedSubscription

RELIABLE = QoSProfile(depth=1)
BEST_EFFORT = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


def create_subscription(sandbox, *types):
    received = []
    subscription = MatchedSubscription(sandbox.node, "input", types, received.append)
    sandbox.node.create_timer(0.05, subscription.match_publishers)
    return subscription, received


def test_messages_arrive_after_the_publishers_qos_changes(sandbox):
    _, received = create_subscription(sandbox, Image, CompressedImage)
    for name, message_type, qos in [("a", Image, RELIABLE), ("b", Image, BEST_EFFORT), ("c", Image, LATCHED)]:
        publisher, message = sandbox.node.create_publisher(message_type, "input", qos), message_type()
        message.header.frame_id = name
        sandbox.wait_until(lambda p=publisher, m=message: p.publish(m) or m in received, f"message {name}")
        sandbox.node.destroy_publisher(publisher)
    assert received[-1].header.frame_id == "c"


def test_every_large_cloud_of_a_reliable_publisher_arrives(sandbox):
    publisher = sandbox.node.create_publisher(PointCloud2, "input", RELIABLE)
    _, received = create_subscription(sandbox, PointCloud2)
    sandbox.wait_until(publisher.get_subscription_count, "discovery")
    (reader,) = sandbox.wait_until(lambda: sandbox.node.get_subscriptions_info_by_topic("input"), "discovery")
    assert reader.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    publisher.publish(PointCloud2(data=array.array("B", bytes(5_000_000))))
    assert len(sandbox.wait_until(lambda: received, "the cloud")[0].data) == 5_000_000


def test_camera_info_latched_before_the_start_arrives(sandbox):
    sandbox.node.create_publisher(CameraInfo, "input", LATCHED).publish(CameraInfo(width=640))
    _, received = create_subscription(sandbox, CameraInfo)
    assert sandbox.wait_until(lambda: received, "the latched message")[0].width == 640


@pytest.mark.parametrize(
    ("has_publisher", "expected_text"), [(False, "nobody publishes"), (True, "nothing arrives on")]
)
def test_the_timeout_description_names_the_topic(sandbox, has_publisher, expected_text):
    subscription, _ = create_subscription(sandbox, Image)
    if has_publisher:
        sandbox.node.create_publisher(Image, "input", RELIABLE)
        sandbox.wait_until(lambda: subscription.has_publisher, "discovery")
    assert subscription.describe_timeout() == f"{expected_text} {sandbox.namespace}/input"
