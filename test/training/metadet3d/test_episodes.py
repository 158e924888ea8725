"""Crop pools and episodes, on synthetic rooms with one box of points for each of four classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.dataset import Dataset
from fewshot3d_core.datasets.scene import UNLABELED, LabeledBox, Scene
from fewshot3d_core.methods.metadet3d.encoder import PointNetSettings
from fewshot3d_core.training.metadet3d.augmentation import BoxAugmentation
from fewshot3d_core.training.metadet3d.box_dataset import NO_CLASS, BoxScene, ObjectCropPool
from fewshot3d_core.training.metadet3d.episodes import BoxEpisodeSampler, BoxEpisodeSettings

ENCODER = PointNetSettings(points=400)


def build_room(name):
    """Return a scene whose boxes' heights encode `name` and their class."""
    rng, boxes, points = np.random.default_rng(int(name)), [], []
    for label in range(4):
        box = Box([3 * label + 2, -4, 0], [0.3, 1.5, 1 + label + int(name) / 10], rng.uniform(-3, 3))
        boxes.append(LabeledBox(label, box))
        points.append(rng.uniform(-0.49, 0.49, (100, 3)) * box.size @ box.rotation.T + box.center)
    return Scene(name, np.concatenate(points, dtype=np.float32), None, np.arange(4).repeat(100), boxes=tuple(boxes))


DATA = Dataset(tuple("abcd"), tuple("abc"), ("d",), tuple("012345"), "finetune", build_room)


def build_pool(labels=range(4), shots=2, seed=0, **options):
    return ObjectCropPool(DATA, labels, shots, seed, ENCODER, **options)


def test_fine_tuning_uses_only_the_shots_of_a_novel_class_and_evaluation_uses_the_same():
    pool = build_pool()
    scene_indices = {index for index, scene in enumerate(pool.scenes) if 3 in scene.box_labels}
    assert len(scene_indices) == 2 and len(pool.crops[0]) == 6
    assert not any(3 in scene.point_labels for scene in pool.scenes)
    assert {crop.scene_index for crop in build_pool([3], keep_scenes=False).select_examples(3, 2, 0)} == scene_indices
    assert {crop.scene_index for crop in build_pool(shots=3).crops[3]} > scene_indices
    assert {crop.scene_index for crop in build_pool(seed=1).crops[3]} != scene_indices


def test_too_few_novel_objects_are_an_error():
    with pytest.raises(ValueError, match="shots=7 exceeds the 6 objects of class d"):
        build_pool(shots=7)


def test_a_scene_without_annotated_boxes_is_rejected():
    with pytest.raises(ValueError, match="with_boxes"):
        BoxScene.from_scene(replace(build_room("0"), boxes=None), 100, True)


def test_a_scene_with_no_point_labels_is_background_outside_its_boxes():
    scene = BoxScene.from_scene(replace(build_room("0"), labels=np.full(400, UNLABELED)), 100, True)
    assert set(scene.point_labels) == {NO_CLASS}


@pytest.mark.parametrize("seed", range(8))
def test_boxes_contain_their_points_after_augmentation(seed):
    augmentation = BoxAugmentation(rotation_deg=40, flips=("x", "y"), episode_width=(0.5, 2), episode_height=(0.5, 2))
    episode = BoxEpisodeSampler(
        build_pool(range(3)), BoxEpisodeSettings(augmentation=augmentation), ENCODER, []
    ).sample_episode(np.random.default_rng(seed))
    assert episode.box_labels.tolist() == [0, 1, 2]
    for label, box_array in enumerate(episode.boxes.numpy()):
        inside = Box(box_array[:3], box_array[3:6], box_array[6]).contains(episode.xyz.numpy())
        assert np.array_equal(inside, episode.point_labels == label)
    extents = episode.examples.amax(2) - episode.examples.amin(2)
    torch.testing.assert_close(extents[..., 2], episode.sizes[..., 2], rtol=0.15, atol=0)


@pytest.mark.parametrize("seed", range(5))
def test_examples_are_of_their_class_and_from_other_scenes(seed):
    settings = BoxEpisodeSettings(shots=5, decoys=1, augmentation=BoxAugmentation(scale=(1, 1), rotation_deg=0))
    episode = BoxEpisodeSampler(build_pool(range(3)), settings, ENCODER, []).sample_episode(np.random.default_rng(seed))
    query_room = round(10 * (episode.boxes[0, 5].item() - 1))
    for label, sizes, clouds in zip(episode.ways[:2], episode.sizes, episode.examples, strict=False):
        assert sorted((10 * (sizes[:, 2] - 1 - label)).round().tolist()) == sorted(set(range(6)) - {query_room})
        assert (clouds[..., :2].abs().amax(1) <= torch.tensor([0.75, 0.15])).all()
    assert episode.ways[2] == NO_CLASS
