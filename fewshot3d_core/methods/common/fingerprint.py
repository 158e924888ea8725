"""Cache keys for the features that a module computes."""

import hashlib

import safetensors.torch
from torch import nn


def hash_module(module: nn.Module, *dependencies: object) -> str:
    """Return a digest of the module's weights and of the `repr` of all else that its output depends on."""
    weights = safetensors.torch.save({name: weight.contiguous() for name, weight in module.state_dict().items()})
    return hashlib.sha256(repr(dependencies).encode() + weights).hexdigest()[:16]
