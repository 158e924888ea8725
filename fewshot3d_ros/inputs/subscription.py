"""A subscription that adapts to the publishers of its topic."""

from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from fewshot3d_ros.compat import NO_SUBSCRIPTION_EVENTS

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class MatchedSubscription:
    """Uses the reliability, durability and message type of the topic's publishers.

    No fixed QoS works: a reliable subscriber is incompatible with a best-effort publisher, a best-effort one loses most
    large messages, and only a transient-local one receives a latched message. Humble has no best-available QoS.
    """

    def __init__(
        self, node: Node, topic: str, message_types: Sequence[type], callback: Callable[[Any], None], depth: int = 1
    ) -> None:
        self._node, self._topic, self._callback, self._depth = node, topic, callback, depth
        self._types_by_name = {f"sensor_msgs/msg/{option.__name__}": option for option in message_types}
        self._published_types: set[str] = set()
        self._create_subscription(message_types[0], False, False)  # compatible with every publisher
        self.topic_name: str = self._subscription.topic_name
        """The topic after remapping."""
        self.match_publishers()

    @property
    def has_publisher(self) -> bool:
        return bool(self._published_types & self._types_by_name.keys())

    def describe_timeout(self) -> str:
        """Return why no message arrives: no publisher, another message type, or an idle publisher."""
        if self.has_publisher:
            return f"nothing arrives on {self.topic_name}"
        if self._published_types:
            return (
                f"{self.topic_name} has the type {min(self._published_types)}, not {' or '.join(self._types_by_name)}"
            )
        return f"nobody publishes {self.topic_name}"

    def match_publishers(self) -> None:
        """Query the topic's publishers, and recreate the subscription if their type or QoS has changed."""
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        self._published_types = {publisher.topic_type for publisher in publishers}
        for type_name, message_type in self._types_by_name.items():
            profiles = [publisher.qos_profile for publisher in publishers if publisher.topic_type == type_name]
            if profiles:
                is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
                is_latched = all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles)
                if (message_type, is_reliable, is_latched) != self._options:
                    self.close()
                    self._create_subscription(message_type, is_reliable, is_latched)
                return

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _create_subscription(self, message_type: type, is_reliable: bool, is_latched: bool) -> None:
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
        )
        self._options = (message_type, is_reliable, is_latched)
        self._subscription = self._node.create_subscription(
            message_type, self._topic, self._callback, qos, event_callbacks=NO_SUBSCRIPTION_EVENTS
        )
