"""The classes of the public benchmarks, and their published divisions into base and novel ones."""

from dataclasses import dataclass


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# In the order of the labels in attMPTI's files (S3DIS, ScanNet) and VoteNet's (SUN RGB-D).
S3DIS_CLASSES = _split_names("ceiling floor wall beam column window door table chair sofa bookcase board clutter")
SCANNET_CLASSES = _split_names(
    "other wall floor chair table desk bed bookshelf sofa sink bathtub toilet curtain counter door window "
    "shower_curtain refrigerator picture cabinet otherfurniture"
)
SUNRGBD_CLASSES = _split_names("bed table sofa chair toilet desk dresser night_stand bookshelf bathtub")

# The 18 that have boxes. The detection papers call `otherfurniture` "garbage bin".
SCANNET_OBJECT_CLASSES = SCANNET_CLASSES[3:]


@dataclass(frozen=True)
class ClassSplit:
    kind: str
    base: tuple[str, ...]
    novel: tuple[str, ...]


def _build_split(kind: str, classes: tuple[str, ...], novel: str) -> ClassSplit:
    return ClassSplit(kind, tuple(name for name in classes if name not in _split_names(novel)), _split_names(novel))


CLASS_SPLITS = {
    # attMPTI, Table 4. The rest classes, `clutter` and `other`, are neither base nor novel.
    "s3dis-s0": _build_split("s3dis", S3DIS_CLASSES[:-1], "beam board bookcase ceiling chair column"),
    "s3dis-s1": _build_split("s3dis", S3DIS_CLASSES[:-1], "door floor sofa table wall window"),
    "scannet-s0": _build_split(
        "scannet", SCANNET_CLASSES[1:], "bathtub bed bookshelf cabinet chair counter curtain desk door floor"
    ),
    "scannet-s1": _build_split(
        "scannet",
        SCANNET_CLASSES[1:],
        "otherfurniture picture refrigerator shower_curtain sink sofa table toilet wall window",
    ),
    # Meta-Det3D, Tables 1 and 2.
    "sunrgbd-1": _build_split("sunrgbd", SUNRGBD_CLASSES, "bathtub bed chair"),
    "sunrgbd-2": _build_split("sunrgbd", SUNRGBD_CLASSES, "dresser sofa table"),
    "sunrgbd-3": _build_split("sunrgbd", SUNRGBD_CLASSES, "chair desk table"),
    "scannet-1": _build_split("scannet", SCANNET_OBJECT_CLASSES, "curtain shower_curtain desk"),
    "scannet-2": _build_split("scannet", SCANNET_OBJECT_CLASSES, "otherfurniture bed sink"),
    "scannet-3": _build_split("scannet", SCANNET_OBJECT_CLASSES, "sofa table chair"),
    # Prototypical VoteNet.
    "fs-sunrgbd": _build_split("sunrgbd", SUNRGBD_CLASSES, "bed table night_stand toilet"),
    "fs-scannet-1": _build_split(
        "scannet", SCANNET_OBJECT_CLASSES, "bathtub toilet bookshelf sofa window otherfurniture"
    ),
    "fs-scannet-2": _build_split("scannet", SCANNET_OBJECT_CLASSES, "shower_curtain counter bed desk table door"),
}
