"""Access to the default method's branches from its training tasks."""

from fewshot3d_core.methods.default.category.branch import CategoryBranch
from fewshot3d_core.methods.default.instance.branch import InstanceBranch
from fewshot3d_core.methods.default.method import DefaultMethod
from fewshot3d_core.network import Network


def get_category_branch(network: Network) -> CategoryBranch:
    """Return the category branch of `network`, which must hold the default method."""
    if not isinstance(network.method, DefaultMethod):
        kind = network.config.encoder.kind
        raise ValueError(f"this needs a model like the default preset, whose encoder.kind is lifted, not {kind}")
    return network.method.category


def get_instance_branch(network: Network) -> InstanceBranch:
    """Return the instance branch of `network`, which must have one."""
    if not isinstance(network.method, DefaultMethod) or network.method.instance is None:
        raise ValueError("this needs a model with an instance branch, such as `model: {preset: default}`")
    return network.method.instance
