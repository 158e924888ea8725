from typing import NamedTuple

import pytest
import torch

from fewshot3d_core.methods.attmpti.method import AttMptiConfig
from fewshot3d_core.network import Network
from fewshot3d_core.training.schedule import Schedule
from fewshot3d_core.training.task import Task
from fewshot3d_core.training.trainer import WEIGHTS_FILE, Trainer, TrainerSettings

BACKBONE = {"neighbours": 2, "edge_widths": [4], "mlp_widths": [4]}
MODEL = AttMptiConfig(encoder={"kind": "attmpti", "backbone": BACKBONE}, detector={"kind": "fitted"})


def sample_random_blocks(rng):
    return (torch.from_numpy(rng.random((2, 8, 9), "float32")),)


class L2Task(Task):
    """An L2 loss on the features, with dropout and a task-owned layer. It is interrupted at step `crash_at`."""

    steps_per_epoch = 4

    def __init__(self, crash_at=None, scores=(), loss_scale=1.0):
        torch.manual_seed(0)
        super().__init__(Network(MODEL))
        self.head, self.draw_batch = torch.nn.Linear(132, 1), sample_random_blocks
        self.crash_at, self.scores, self.loss_scale, self.batches, self.validated = (
            crash_at,
            list(scores),
            loss_scale,
            [],
            [],
        )

    def forward(self, batch):
        if len(self.batches) == self.crash_at:
            raise KeyboardInterrupt
        self.batches.append(batch[0])
        return {"size": self.loss_scale * self.head(self.network.encoder(batch[0])).square().mean()}

    def validate(self):
        self.validated.append({name: value.clone() for name, value in self.network.state_dict().items()})
        return self.scores.pop(0) if self.scores else None


def run_trainer(task, output_directory, trainer=None, seed=0, **schedule):
    Trainer(TrainerSettings(device="cpu", **trainer or {})).fit(task, Schedule(**schedule), output_directory, seed)
    return Network.load(output_directory / WEIGHTS_FILE).state_dict()


def test_resumed_run_ends_with_the_weights_of_an_uninterrupted_one(tmp_path):
    schedule = {"epochs": 2, "cosine": True, "validations": 1, "learning_rates": {"encoder.metric": 0.01}}
    uninterrupted = run_trainer(L2Task(), tmp_path / "uninterrupted", **schedule)
    with pytest.raises(KeyboardInterrupt):
        run_trainer(L2Task(crash_at=5), tmp_path / "interrupted", {"save_every_s": 0}, **schedule)
    assert not (tmp_path / "interrupted" / WEIGHTS_FILE).exists()
    resumed = L2Task()
    torch.testing.assert_close(
        run_trainer(resumed, tmp_path / "interrupted", {"workers": 1}, **schedule), uninterrupted, rtol=0, atol=0
    )
    assert len(resumed.batches) == 3
    with pytest.raises(AssertionError):
        torch.testing.assert_close(run_trainer(L2Task(), tmp_path / "other", seed=1, **schedule), uninterrupted)


@pytest.mark.parametrize(("scores", "best"), [([0.1, 0.5, 0.3], 1), ([], 2), ([float("nan"), 0.2, float("nan")], 1)])
def test_best_validated_weights_are_kept(tmp_path, scores, best):
    task = L2Task(scores=scores)
    torch.testing.assert_close(
        run_trainer(task, tmp_path, steps=6, validations=3), task.validated[best], rtol=0, atol=0
    )


def test_best_score_survives_a_restart(tmp_path):
    first = L2Task(crash_at=3, scores=[0.9])
    with pytest.raises(KeyboardInterrupt):
        run_trainer(first, tmp_path, steps=4, validations=2)
    torch.testing.assert_close(run_trainer(L2Task(scores=[0.1]), tmp_path, steps=4, validations=2), first.validated[0])


def test_rate_of_zero_freezes_a_submodule(tmp_path):
    before = L2Task().network.state_dict()
    after = run_trainer(L2Task(), tmp_path, steps=2, learning_rates={"encoder": 0, "encoder.semantic": 0.1})
    updated = {name for name, _ in Network(MODEL).named_parameters() if not torch.equal(before[name], after[name])}
    assert updated == {"encoder.semantic.maps.weight"}


def test_mixed_precision_leaves_coordinates_exact(tmp_path):
    task = L2Task()
    run_trainer(task, tmp_path, {"precision": "bfloat16"}, steps=1)
    assert task.batches[0].dtype == torch.float32


def test_diverged_run_stops_and_leaves_no_weights(tmp_path):
    with pytest.raises(ValueError, match="diverged"):
        run_trainer(L2Task(loss_scale=float("inf")), tmp_path, steps=2)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ({"decay_at": [0.25, 0.75]}, [1, 0.5, 0.5, 0.25]),
        ({"warmup": 0.5}, [0.5, 1, 1, 1]),
        ({"cosine": True}, [1, 0.8536, 0.5, 0.1464]),
    ],
)
def test_learning_rate_follows_its_schedule(schedule, factors):
    assert [Schedule(steps=4, **schedule).rate_factor(step, 4) for step in range(4)] == pytest.approx(factors, abs=1e-4)


class Inputs(NamedTuple):
    blocks: torch.Tensor
    mask: torch.Tensor | None


class NestedBatch(NamedTuple):
    inputs: Inputs
    scale: torch.Tensor


class NestedTask(L2Task):
    def __init__(self):
        super().__init__()
        self.draw_batch = sample_nested_batch

    def forward(self, batch):
        assert type(batch) is NestedBatch and type(batch.inputs) is Inputs and batch.inputs.mask is None
        return super().forward([batch.scale * batch.inputs.blocks])


def sample_nested_batch(rng):
    return NestedBatch(Inputs(*sample_random_blocks(rng), None), torch.ones(()))


@pytest.mark.parametrize("settings", [{}, {"precision": "bfloat16", "workers": 1}])
def test_nested_named_tuples_reach_the_task_unchanged(tmp_path, settings):
    task = NestedTask()
    run_trainer(task, tmp_path, settings, steps=2)
    assert [(batch.shape, batch.dtype) for batch in task.batches] == [((2, 8, 9), torch.float32)] * 2


def test_no_tensor_is_read_between_forward_and_backward(tmp_path):
    calls = []

    class CallRecorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **kwargs or {})

    task = L2Task()
    task.register_forward_hook(lambda *_: calls.append("forward_end"))
    with CallRecorder():
        run_trainer(task, tmp_path, steps=1)
    between = calls[calls.index("forward_end") : calls.index("backward")]
    assert "stack" in between and not {"item", "tolist", "cpu", "numpy", "__float__", "__bool__"} & set(between)


def test_state_of_another_task_is_rejected(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_trainer(L2Task(crash_at=1), tmp_path, {"save_every_s": 0}, steps=2)
    task = L2Task()
    task.extra_layer = torch.nn.Linear(1, 1)
    with pytest.raises(ValueError, match="delete it to restart"):
        run_trainer(task, tmp_path, steps=2)
