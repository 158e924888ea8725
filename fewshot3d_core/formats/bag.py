"""Random access to the messages of a ROS 1 or ROS 2 bag."""

import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import apsw
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import MessageDefinition, MessageDefinitionFormat
from rosbags.rosbag2 import storage_mcap
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from fewshot3d_core.files import translate_read_errors

_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")


@dataclass(frozen=True)
class MessageKey:
    """Identifies a message: `ordinal` counts the messages of `topic` that have the same log time."""

    topic: str
    log_time_ns: int
    ordinal: int


class Bag:
    """Messages are decoded by the standard definitions, so the bag's definitions of other types are never parsed."""

    def __init__(self, path: Path) -> None:
        self.path, is_ros1 = path, path.is_file() and path.suffix.lower() == ".bag"
        typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        for name in set(_TF_TYPES) - set(typestore.types):
            typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
        self._deserialize = typestore.deserialize_ros1 if is_ros1 else typestore.deserialize_cdr
        with self._translate_errors(), _ignore_stored_definitions():
            self._reader = rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path)
            self._reader.open()
        weakref.finalize(self, self._reader.close)
        connections = [connection for connection in self._reader.connections if connection.msgcount]
        self._connections = [connection for connection in connections if connection.msgtype in typestore.types]
        self.types = {connection.topic: connection.msgtype for connection in connections}
        """The type of each topic that has messages: a short name such as "Image" if it is standard."""
        for connection in self._connections:
            name = connection.msgtype
            self.types[connection.topic] = "TFMessage" if name in _TF_TYPES else name.rpartition("/")[2]

    def list_topics(self, *types: str) -> list[str]:
        """Return the sorted topics that have one of `types`."""
        return sorted(topic for topic, name in self.types.items() if name in types)

    def count_messages(self, topics: Collection[str]) -> int:
        """Return the total number of messages on `topics`."""
        return sum(connection.msgcount for connection in self._connections if connection.topic in topics)

    def iter_messages(self, topics: Collection[str]) -> Iterator[tuple[MessageKey, Any]]:
        """Yield the messages on `topics` in order of log time."""
        counts: Counter[tuple[str, int]] = Counter()
        with self._translate_errors():
            for connection, log_time_ns, data in self._iter_serialized(topics):
                key = connection.topic, log_time_ns
                yield MessageKey(*key, counts[key]), self._deserialize(data, connection.msgtype)
                counts[key] += 1

    def read_first_message(self, topic: str) -> Any:
        """Return the earliest message on `topic`."""
        for _, message in self.iter_messages([topic]):
            return message
        raise ValueError(f"{self.path} lists messages on {topic}, but holds none")

    def read_message(self, key: MessageKey) -> Any:
        """Return the message that `iter_messages` yielded with `key`."""
        with self._translate_errors():
            # rosbags skips an MCAP chunk that ends exactly at `start`.
            nearby = self._iter_serialized([key.topic], max(key.log_time_ns - 1, 0), key.log_time_ns + 1)
            connection, _, data = next(islice((m for m in nearby if m[1] == key.log_time_ns), key.ordinal, None))
            return self._deserialize(data, connection.msgtype)

    def _iter_serialized(self, topics: Collection[str], start: int | None = None, stop: int | None = None) -> Any:
        connections = [connection for connection in self._connections if connection.topic in topics]
        return self._reader.messages(connections, start, stop) if connections else iter(())

    def _translate_errors(self) -> AbstractContextManager[None]:
        # A corrupt bag raises the errors of any of three containers and four codecs.
        return translate_read_errors(self.path, "a ROS bag that was closed properly", Exception)


@contextmanager
def _ignore_stored_definitions() -> Iterator[None]:
    """Hide a ROS 2 bag's message definitions from rosbags, which raises KeyError for an encoding such as "unknown"."""

    def shadow_table(connection: apsw.Connection) -> None:
        columns = "id, topic_type, encoding, encoded_message_definition, type_description_hash"
        connection.execute(f"CREATE TEMP TABLE message_definitions ({columns})")

    with (
        patch.object(storage_mcap, "get_msgdef", lambda _: MessageDefinition(MessageDefinitionFormat.NONE, "")),
        patch.object(apsw, "connection_hooks", [*apsw.connection_hooks, shadow_table]),
    ):
        yield
