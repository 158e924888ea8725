"""Process-wide settings that an application opts into. Loading a model applies none of them."""

from fewshot3d_core.runtime.memory import configure_allocator


def configure_process() -> None:
    """Tune the process for a stream of frames: glibc keeps up to 256 MB of freed memory for reuse."""
    configure_allocator()
