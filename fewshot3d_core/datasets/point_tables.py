"""attMPTI's preprocessed files, for S3DIS and ScanNet alike: one .npy of x y z r g b label for each room or block."""

from pathlib import Path

import numpy as np

from fewshot3d_core.datasets.files import read_array
from fewshot3d_core.datasets.scene import Scene

EXPECTED = "attMPTI's scenes/data/*.npy or blocks_bs1_s1/data/*.npy"


def find_tables(root: Path, prefix: str) -> dict[str, Path]:
    """Return the files by scene name: whole rooms where there are any, or else blocks."""
    for directory in ("data", "scenes/data", "blocks_bs1_s1/data"):
        if found := sorted((root / directory).glob(f"{prefix}*.npy")):
            return {path.stem: path for path in found}
    return {}


def read_table(tables: dict[str, Path], classes: tuple[str, ...], name: str) -> Scene:
    table = read_array(tables[name], 7)
    if not np.isin(table[:, 6], np.arange(len(classes))).all():
        raise ValueError(f"The last column of {tables[name]} must hold labels from 0 to {len(classes) - 1}")
    return Scene.from_table(name, table, table[:, 6])
