"""ROS 2 nodes for fewshot3d: they convert messages, call the core and publish."""

from pkgutil import extend_path

# In the source tree, this directory would otherwise shadow the generated .msg and .srv in the install tree.
__path__ = extend_path(__path__, __name__)
