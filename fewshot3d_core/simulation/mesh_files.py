"""Reading a mesh file, with its materials, through Open3D."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import open3d as o3d
from PIL import Image

from fewshot3d_core.simulation.mesh import TEXTURE_SIZE_PIXELS, Mesh

_UNTEXTURED_SUFFIXES = (".ply", ".off")  # formats without materials
MESH_SUFFIXES = (".obj", ".glb", ".gltf", ".fbx", ".stl", *_UNTEXTURED_SUFFIXES)
_DEFAULT_RGBA = np.array([0.7, 0.7, 0.7, 1.0])
_MIN_OPACITY = 0.5  # depth sensors do not measure transparent surfaces


@dataclass(frozen=True, eq=False)
class _Submesh:
    geometry: o3d.geometry.TriangleMesh
    rgba: np.ndarray
    image: o3d.geometry.Image | None = None

    def get_uvs(self) -> np.ndarray:
        if not self.geometry.has_triangle_uvs():
            return np.zeros((len(self.geometry.triangles), 3, 2), np.float32)
        return np.asarray(self.geometry.triangle_uvs, np.float32).reshape(-1, 3, 2)

    def build_texture(self) -> np.ndarray:
        if self.image is None or self.image.is_empty():
            return np.full((TEXTURE_SIZE_PIXELS, TEXTURE_SIZE_PIXELS, 3), np.clip(self.rgba[:3], 0, 1) * 255, np.uint8)
        image = Image.fromarray(np.asarray(self.image)).convert("RGB")
        return np.asarray(image.resize((TEXTURE_SIZE_PIXELS, TEXTURE_SIZE_PIXELS)))[::-1]


def read_mesh(path: Path, rotation: np.ndarray, size_m: np.ndarray | None = None) -> Mesh:
    """Read the opaque submeshes, apply `rotation`, and scale so that the whole model has `size_m`, if given."""
    submeshes = [submesh for submesh in _read_submeshes(path) if submesh.geometry.has_triangles()]
    if not submeshes:
        raise ValueError(f"{path} contains no triangles that Open3D can read")
    if size_m is not None:
        extent = np.ptp(
            np.vstack([np.asarray(submesh.geometry.vertices) for submesh in submeshes]) @ rotation.T, axis=0
        )
        rotation = rotation * (size_m / np.maximum(extent, 1e-9))[:, None]
    submeshes = [submesh for submesh in submeshes if submesh.rgba[3] >= _MIN_OPACITY] or submeshes
    corners = [np.asarray(submesh.geometry.vertices)[np.asarray(submesh.geometry.triangles)] for submesh in submeshes]
    return Mesh(
        corners=(np.vstack(corners) @ rotation.T).astype(np.float32),
        uvs=np.vstack([submesh.get_uvs() for submesh in submeshes]),
        materials=np.repeat(np.arange(len(submeshes)), [len(submesh_corners) for submesh_corners in corners]),
        textures=np.stack([submesh.build_texture() for submesh in submeshes]),
    )


def _read_submeshes(path: Path) -> list[_Submesh]:
    filename: Any = str(path)  # Open3D 0.18 takes only text, which the type stubs of later versions forbid
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        if path.suffix.lower() in _UNTEXTURED_SUFFIXES:
            return [_Submesh(o3d.io.read_triangle_mesh(filename), _DEFAULT_RGBA)]
        model = o3d.io.read_triangle_model(filename)
    materials = [model.materials[submesh.material_idx] for submesh in model.meshes]
    return [
        _Submesh(submesh.mesh, np.array(material.base_color), material.albedo_img)
        for submesh, material in zip(model.meshes, materials, strict=True)
    ]
