import numpy as np
import pytest
import torch
from PIL import Image

from fewshot3d_core.network import Network
from fewshot3d_core.training.default.instance import heads, proposals

PHOTOS = [Image.fromarray(np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8))]
UNUSED_DATASET = {"kind": "frames", "root": "unused"}


@pytest.mark.parametrize(
    ("settings", "trained_modules", "learning_rate", "step_count"),
    [
        (proposals.ProposalTaskSettings(photos=UNUSED_DATASET, batch_size=1), {"proposal_network"}, 1e-3, 5),
        (heads.QualityTaskSettings(photos=UNUSED_DATASET, pool_count=1, pool_size=2), {"quality"}, 1e-2, 40),
        (
            heads.MatchingTaskSettings(photos=UNUSED_DATASET, pool_count=1, pool_size=3),
            {"matcher", "box_completion"},
            2e-2,
            40,
        ),
    ],
    ids=["proposals", "quality", "matching"],
)
def test_a_task_lowers_its_losses_and_trains_its_own_modules_alone(
    settings, trained_modules, learning_rate, step_count, monkeypatch
):
    for module in (heads, proposals):
        monkeypatch.setattr(module, "load_photos", lambda _: PHOTOS)
    network = Network.load("default")
    torch.manual_seed(0)
    for name in trained_modules:
        for layer in network.instance.get_submodule(name).modules():
            getattr(layer, "reset_parameters", lambda: None)()
    task, optimizer = settings.build(network), torch.optim.Adam(network.instance.parameters(), learning_rate)
    batch, history = task.draw_batch(np.random.default_rng(0)), []
    for _ in range(step_count):
        torch.manual_seed(0)
        terms = task.train()(batch)
        optimizer.zero_grad()
        sum(terms.values()).backward()
        optimizer.step()
        history.append({name: term.item() for name, term in terms.items()})
    assert all(history[-1][name] < 0.97 * history[0][name] for name in history[0])
    with_gradient = {name.split(".")[1] for name, weight in network.named_parameters() if weight.grad is not None}
    assert with_gradient == trained_modules
