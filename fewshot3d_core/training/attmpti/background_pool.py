"""Builds the weights of attmpti-dino: the mean feature and the k-means centroids of base-class patches.

python -m fewshot3d_core.training.attmpti.background_pool ROOMS attmpti-dino.safetensors --every 7
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.datasets.dataset import Dataset, DatasetConfig, open_dataset
from fewshot3d_core.geometry.views import render_frame_views
from fewshot3d_core.methods.attmpti.dino.encoder import DinoEncoder
from fewshot3d_core.methods.attmpti.dino.method import DinoMptiMethod
from fewshot3d_core.methods.common.image_features import compute_cell_coverage, get_backbone_image
from fewshot3d_core.network import Network, preset_config
from fewshot3d_core.progress import progress_bar

MIN_LABELED_COVERAGE = 0.9
"""A patch is used if points of base classes cover this fraction of it."""
KMEANS_ITERATIONS = 8


@torch.no_grad()
def fit_background_pools(method: DinoMptiMethod, dataset: Dataset, every: int = 1) -> None:
    """Set the method's feature means and pools, for both color modes, from every nth frame of `dataset`."""
    for colored in (True, False):
        features = collect_base_features(method.encoder, dataset, every, colored)
        pool = method.segmenter.get_pool(colored)
        if len(features) < len(pool):
            raise ValueError(f"the pool needs {len(pool)} patches of base classes, but the data has {len(features)}")
        method.encoder.feature_means[int(colored)] = features.mean(0)
        pool.copy_(compute_spherical_kmeans(method.encoder.center_features(features, colored), len(pool)))


def collect_base_features(encoder: DinoEncoder, dataset: Dataset, every: int, colored: bool) -> Tensor:
    """Return the uncentered features [F, C] of the patches that points of base classes cover."""
    features, indices = [], range(0, len(dataset), every)
    with progress_bar(f"Encoding {'color' if colored else 'normals'}", len(indices)) as advance:
        for scene in map(dataset.__getitem__, indices):
            if scene.frame is None or scene.frame.color is None:
                raise ValueError(f"scene {scene.name} is not a frame with color")
            is_base = np.zeros(scene.frame.valid.size, bool)
            is_base[scene.frame.valid.ravel()] = np.isin(scene.labels, dataset.base_labels)
            frame = scene.frame if colored else scene.frame.without_color()
            for view in render_frame_views(frame, torch.device("cpu")):
                patches = encoder.extract_features(get_backbone_image(view))
                coverage = compute_cell_coverage(view.project_mask(torch.from_numpy(is_base)), patches.shape)
                features.append(patches[coverage >= MIN_LABELED_COVERAGE])
            advance(scene.name)
    return torch.cat(features)


def compute_spherical_kmeans(features: Tensor, count: int) -> Tensor:
    """Return `count` unit centroids [count, C] of unit `features` [F, C], by cosine similarity."""
    centroids = features[torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:count]]
    for _ in range(KMEANS_ITERATIONS):
        # Adding the old centroid keeps that of an empty cluster.
        centroids = functional.normalize(centroids.index_add(0, (features @ centroids.T).argmax(1), features), dim=1)
    return centroids


def build_checkpoint(
    root: Annotated[Path, typer.Argument(help="A frame folder with labels. Only its train split is read.")],
    output: Annotated[Path, typer.Argument(help="The checkpoint to write.")],
    novel: Annotated[list[str] | None, typer.Option(help="A class to exclude from the pools; may be repeated.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Use every nth frame.")] = 1,
) -> None:
    """Write a checkpoint of attmpti-dino whose background pools come from these frames."""
    network = Network(preset_config("attmpti-dino"))
    assert isinstance(network.method, DinoMptiMethod)
    dataset = open_dataset(DatasetConfig(kind="frames", root=root, novel_classes=tuple(novel or ())))
    fit_background_pools(network.method, dataset, every)
    network.save(output)


if __name__ == "__main__":
    typer.run(build_checkpoint)
