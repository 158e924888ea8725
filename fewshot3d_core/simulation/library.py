"""Named meshes from Sweet Home 3D furniture libraries and from directories. A mesh is read when it is first used."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np

from fewshot3d_core.datasets.files import make_layout_error
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.simulation.mesh import Mesh
from fewshot3d_core.simulation.mesh_files import MESH_SUFFIXES, read_mesh

_Z_UP_FROM_Y_UP = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])  # such models face +z


@dataclass(frozen=True)
class MeshAsset:
    id: str
    name: str
    loader: Callable[[], Mesh]

    @cached_property
    def mesh(self) -> Mesh:
        return self.loader()


def find_mesh_assets(path: Path, up_axis: str) -> list[MeshAsset]:
    """The assets of a .sh3f file, or of a directory: those of its .sh3f files, and its meshes NAME/FILE."""
    path = path.expanduser()
    if path.is_file():
        return list(_read_catalog(path))
    assets = [asset for library in sorted(path.glob("*.sh3f")) for asset in _read_catalog(library)]
    for file in sorted(path.glob("*/**/*")):
        if file.suffix.lower() in MESH_SUFFIXES and not file.name.startswith("."):
            relative_path, rotation = file.relative_to(path), _Z_UP_FROM_Y_UP if up_axis == "y" else np.eye(3)
            assets.append(
                MeshAsset(relative_path.as_posix(), relative_path.parts[0], partial(read_mesh, file, rotation))
            )
    if not assets:
        raise make_layout_error(
            path,
            "Sweet Home 3D libraries (*.sh3f; apt install sweethome3d-furniture), or meshes as NAME/FILE",
        )
    return assets


def _read_catalog(library: Path) -> Iterator[MeshAsset]:
    with translate_read_errors(library, "a Sweet Home 3D furniture library"), ZipFile(library) as archive:
        text = archive.read("PluginFurnitureCatalog.properties").decode("raw_unicode_escape")
        entries: dict[str, dict[str, str]] = defaultdict(dict)
        for key, number, value in re.findall(r"^(\w+)#(\d+)[ \t]*=(.*)$", text, re.MULTILINE):
            entries[number][key] = value.strip()
        for entry in entries.values():
            size = np.array([entry["depth"], entry["width"], entry["height"]], float) / 100
            model_rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
            loader = partial(
                _read_catalog_mesh,
                library,
                PurePosixPath(entry["model"].lstrip("/")),
                _Z_UP_FROM_Y_UP @ model_rotation,
                size,
            )
            yield MeshAsset(entry.get("id", entry["model"]), entry["name"], loader)


def _read_catalog_mesh(library: Path, model_path: PurePosixPath, rotation: np.ndarray, size: np.ndarray) -> Mesh:
    """Read a mesh from the archive and scale it to the catalog's `size`; the file's own units are arbitrary."""
    with TemporaryDirectory() as directory, ZipFile(library) as archive:
        member_names = [name for name in archive.namelist() if PurePosixPath(name).is_relative_to(model_path.parent)]
        archive.extractall(directory, member_names)
        return read_mesh(Path(directory, model_path), rotation, size)
