import pytest
import torch

from fewshot3d_core.methods.attmpti.propagation import propagate_labels


def build_random_graph(count, k, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    neighbors = torch.randint(count, (count, k), generator=generator)  # with loops and repeated edges
    weights = torch.rand(count, k, generator=generator, dtype=dtype)
    seeds = torch.zeros(count, 4, dtype=dtype)  # the last class has no seed
    seeds[torch.arange(9), torch.arange(9) % 3] = 1
    return neighbors, weights.requires_grad_(), seeds.requires_grad_()


def solve_dense(neighbors, weights, seeds, alpha):
    affinity = weights.new_zeros(len(seeds), len(seeds)).scatter_add(1, neighbors, weights)
    symmetric = affinity + affinity.T
    scale = torch.diag(symmetric.sum(1) ** -0.5)
    return torch.linalg.inv(torch.eye(len(seeds)) - alpha * scale @ symmetric @ scale) @ seeds


@pytest.mark.parametrize(("count", "k", "alpha"), [(60, 2, 0.99), (200, 20, 0.99), (100, 4, 0.5), (30, 3, 0.0)])
@pytest.mark.parametrize(("dtype", "tolerance", "error"), [(torch.float64, 1e-12, 1e-9), (torch.float32, 1e-4, 2e-3)])
def test_sparse_solve_equals_closed_form_in_value_and_gradient(count, k, alpha, dtype, tolerance, error):
    neighbors, weights, seeds = build_random_graph(count, k, dtype)
    labels = torch.arange(count) % 4

    def compute_value_and_gradients(scores):
        return scores, *torch.autograd.grad(torch.nn.functional.cross_entropy(scores, labels), [weights, seeds])

    sparse = compute_value_and_gradients(propagate_labels(neighbors, weights, seeds, alpha, tolerance=tolerance))
    for actual, expected in zip(
        sparse, compute_value_and_gradients(solve_dense(neighbors, weights, seeds, alpha)), strict=True
    ):
        assert (actual - expected).norm() <= error * expected.norm()


def test_isolated_node_keeps_its_seed_and_a_finite_gradient():
    weights = torch.tensor([[1.0], [1.0], [0.0]], requires_grad=True)
    scores = propagate_labels(torch.tensor([[1], [0], [0]]), weights, torch.tensor([[1.0, 0], [0, 0], [0, 1]]), 0.5)
    torch.testing.assert_close(scores, torch.tensor([[4 / 3, 0], [2 / 3, 0], [0, 1]]))
    scores.square().sum().backward()
    assert weights.grad.isfinite().all()


def test_iterations_after_convergence_keep_the_solution():
    neighbors, weights, seeds = build_random_graph(20, 3, torch.float32)
    scores = propagate_labels(neighbors, weights, seeds, 0.9, iterations=300, tolerance=0)
    torch.testing.assert_close(scores, solve_dense(neighbors, weights, seeds, 0.9), atol=1e-4, rtol=1e-4)


def test_alpha_of_one_is_rejected():
    with pytest.raises(ValueError, match="alpha"):
        propagate_labels(*build_random_graph(10, 2), alpha=1.0)
