from dataclasses import replace

import numpy as np
import pytest

from fewshot3d_core.methods.attmpti.blocks import build_block_channels, sample_points, split_blocks
from fewshot3d_core.network import Network, preset_config
from fewshot3d_core.training.attmpti.block_dataset import Augmentation, Block, BlockDataset
from fewshot3d_core.training.attmpti.evaluation import compute_episode_logits


def build_dataset(labels):
    """Return 40 scenes of first block each. Red encodes the block's index, and green the point's label."""
    xyz = np.random.default_rng(0).random((len(labels), 3))
    colors = (np.stack([np.full(len(labels), i), labels + 1, labels * 0], 1).astype(np.uint8) for i in range(40))
    blocks = [Block(i, xyz, color, labels, frozenset({3, 5})) for i, color in enumerate(colors)]
    return BlockDataset(blocks, {3: "cup", 5: "box"})


LABELS = np.repeat([3, 5, 7, -1], 50)


def test_points_are_sampled_independently_of_labels():
    first, second = (
        build_dataset(labels).sample_episode([5, 3], 2, 64, np.random.default_rng(0), Augmentation())
        for labels in (LABELS, LABELS[::-1])
    )
    assert (first.queries[..., :3] == second.queries[..., :3]).all()
    assert (first.supports[..., :3] == second.supports[..., :3]).all()


def test_support_labels_its_own_class_and_query_all_classes():
    episode = build_dataset(LABELS).sample_episode([5, 3], 2, 64, np.random.default_rng(0))

    def collect_label_pairs(blocks, labels):
        return set(zip(((blocks[..., 4] * 255).round() - 1).flatten().tolist(), labels.flatten().tolist(), strict=True))

    assert collect_label_pairs(episode.supports[:2], episode.support_labels[:2]) == {(5, 1), (3, 0), (7, 0), (-1, -1)}
    assert collect_label_pairs(episode.supports[2:], episode.support_labels[2:]) == {(5, 0), (3, 2), (7, 0), (-1, -1)}
    assert collect_label_pairs(episode.queries, episode.query_labels) == {(5, 1), (3, 2), (7, 0), (-1, -1)}
    assert len({*episode.supports[:, 0, 3].tolist(), *episode.queries[:, 0, 3].tolist()}) == 6


def test_validation_scenes_are_not_trained_on():
    training, validation = (
        {block.scene_index for block in part.blocks} for part in build_dataset(LABELS).split_validation()
    )
    assert (len(training), len(validation), training & validation) == (36, 4, set())


def test_blocks_are_columns_that_contain_every_point_once():
    xyz = np.array([[-5, 2, 0], [-4.1, 2.9, 9], [-3.9, 2, 0], [-5, 3.1, 0], [90, 2, 0]])
    assert sorted(block.tolist() for block in split_blocks(xyz, 1.0)) == [[0, 1], [2], [3], [4]]


@pytest.mark.parametrize(("point_count", "count", "repeats"), [(100, 10, {1}), (10, 10, {1}), (4, 10, {2, 3})])
def test_points_repeat_only_where_there_are_too_few(point_count, count, repeats):
    indices = sample_points(point_count, count, np.random.default_rng(0))
    assert len(indices) == count
    assert set(np.unique(indices, return_counts=True)[1]) == repeats


def test_flat_block_without_color_has_finite_channels():
    channels = build_block_channels(np.array([[2.0, 3, 1], [2.5, 3.25, 1]]), None)
    assert channels.tolist() == [[0, 0, 0, 0.5, 0.5, 0.5, 0, 0, 0], [0.5, 0.25, 0, 0.5, 0.5, 0.5, 1, 1, 0]]


@pytest.mark.parametrize(("requested", "expected"), [(0, 0), (3, 3), (50, 10)])
def test_empty_queries_contain_no_class_of_the_episode(requested, expected):
    dataset = build_dataset(LABELS)
    other_labels = np.repeat([7, -1], 100)
    empty = [replace(block, labels=other_labels, contained_classes=frozenset({7})) for block in dataset.blocks[30:]]
    dataset = BlockDataset(dataset.blocks[:30] + empty, dataset.class_names | {7: "wall"})
    episode = dataset.sample_episode([5, 3], 1, 64, np.random.default_rng(0), empty_queries=requested)
    block_indices = (episode.queries[:, 0, 3] * 255).round().tolist()
    assert [index >= 30 for index in block_indices] == [False] * 2 + [True] * expected
    assert len(set(block_indices)) == 2 + expected and len(episode.supports) == 2
    assert all(set(labels.tolist()) == {0, -1} for labels in episode.query_labels[2:])

    logits = compute_episode_logits(Network(preset_config("attmpti")).eval(), episode)
    assert logits.shape == (episode.query_labels.numel(), 3) and logits.isfinite().all()
