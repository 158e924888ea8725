"""The instance branch's trainable modules."""

from torch import nn

from fewshot3d_core.methods.default.instance.box_completion import BoxCompletion
from fewshot3d_core.methods.default.instance.candidates import QUALITY_FEATURE_COUNT
from fewshot3d_core.methods.default.instance.matcher import Matcher
from fewshot3d_core.methods.default.instance.proposal_network import ProposalNetwork


class InstanceNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proposal_network = ProposalNetwork()
        self.quality = nn.Sequential(nn.Linear(QUALITY_FEATURE_COUNT, 32), nn.SiLU(), nn.Linear(32, 1), nn.Flatten(0))
        """The logit that a proposal is one whole object."""
        self.matcher = Matcher()
        self.box_completion = BoxCompletion()
