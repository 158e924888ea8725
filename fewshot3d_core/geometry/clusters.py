"""Connected components and Euclidean clustering."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree


def label_connected_components(neighbors: np.ndarray, is_linked: np.ndarray) -> np.ndarray:
    """Return the component label [N] of each node, with edges to its `neighbors` [N, k] where `is_linked` [N, k]."""
    node_count, k = neighbors.shape
    targets = np.where(is_linked, neighbors, np.arange(node_count)[:, None]).ravel()
    graph = csr_matrix(
        (np.ones(node_count * k), targets, np.arange(0, node_count * k + 1, k)), (node_count, node_count)
    )
    return np.asarray(connected_components(graph, directed=False)[1])


def cluster_by_distance(xyz: np.ndarray, gap_m: float) -> np.ndarray:
    """Return the cluster label [N] of points [N, 3]. Clusters are about `gap_m` or more apart."""
    cells = np.floor((xyz - xyz.min(0)) / (gap_m / 2)).astype(np.int64)
    _, representatives, cell_indices = np.unique(cells @ [1, 1 << 20, 1 << 40], return_index=True, return_inverse=True)
    distances, neighbors = cKDTree(xyz[representatives]).query(xyz[representatives], 12, distance_upper_bound=gap_m)
    return label_connected_components(neighbors, distances < np.inf)[cell_indices]
