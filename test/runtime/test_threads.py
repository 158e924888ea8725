import threading

import pytest
import torch

from fewshot3d_core import FewShot3D
from fewshot3d_core.runtime.devices import limit_threads
from fewshot3d_core.runtime.fixed_shapes import fixed_shapes
from fewshot3d_core.runtime.threads import single_threaded, submit_task


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    limit_threads(0)
    torch.set_num_threads(before)


def test_the_callers_threads_are_restored_after_an_error(two_threads):
    with pytest.raises(KeyError), single_threaded():
        assert torch.get_num_threads() == 1
        raise KeyError
    assert torch.get_num_threads() == 2


def runs_on_worker(device="cpu"):
    return submit_task(lambda _: threading.get_ident(), torch.ones(1, device=device))() != threading.get_ident()


def test_a_task_runs_on_a_worker_only_with_a_spare_core(two_threads):
    assert not runs_on_worker()
    with single_threaded():
        assert runs_on_worker()
        assert submit_task(lambda _: torch.get_num_threads(), torch.ones(1))() == 1
    torch.set_num_threads(1)
    with single_threaded():
        assert not runs_on_worker()


def test_a_devices_work_and_a_graphs_stay_on_their_thread(two_threads):
    with single_threaded():
        assert not runs_on_worker("meta")
        with fixed_shapes():
            assert not runs_on_worker()


def test_each_model_keeps_the_thread_count_of_its_own_session(two_threads):
    models = [FewShot3D.load(device="cpu"), FewShot3D.load(device="cpu", threads=1)]
    sessions = [model.network.encoder.image_network.session._session for model in models]
    assert [session.get_session_options().intra_op_num_threads for session in sessions] == [2, 1]


def test_loading_without_a_limit_removes_only_an_earlier_limit(two_threads):
    FewShot3D.load("attmpti", threads=1)
    FewShot3D.load("attmpti")
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    FewShot3D.load("attmpti")
    assert torch.get_num_threads() == 1


def test_a_failed_load_keeps_the_thread_count(two_threads):
    with pytest.raises(ValueError, match="device"):
        FewShot3D.load("attmpti", device="gpu", threads=1)
    assert torch.get_num_threads() == 2
