"""One cloud, as the programs that people use would save it."""

import pickle
import struct

import lzf
import numpy as np
import pytest

from fewshot3d_core import NONE, Frame, Result
from fewshot3d_core.datasets.point_records import read_ply_vertices
from fewshot3d_core.formats.input_options import InputOptions
from fewshot3d_core.formats.inputs import open_input
from fewshot3d_core.formats.pcd import encode_pcd
from fewshot3d_core.formats.ply import encode_ply

XYZ = np.array([[0.5, -1.25, 2], [0, 0.25, 1], [np.nan] * 3, [3, 2, 1], [1, 1, 1], [-4, 0.5, 0.125]], "<f4")
RGB = np.array([[130, 0, 7], [255, 255, 255], [0, 0, 0], [1, 2, 3], [9, 200, 90], [0, 0, 128]], np.uint8)
BITS = (RGB.astype("<u4") << [16, 8, 0]).sum(1).astype("<u4")
OPAQUE = BITS | 0xFF000000  # the first is a NaN as a float


def build_pcd(body, data="ascii", fields="x y z rgb", size="4 4 4 4", kind="F F F U", count=None, width=6, height=1):
    lines = ["# .PCD v0.7", "VERSION 0.7", f"FIELDS {fields}", f"SIZE {size}", f"TYPE {kind}"]
    lines += [f"COUNT {count}"] * bool(count) + [f"WIDTH {width}", f"HEIGHT {height}", "POINTS 6", f"DATA {data}\n"]
    return "\n".join(lines).encode() + body


def build_text(*columns, separator=" ", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in zip(*columns, strict=True)).encode()


def build_binary(*columns):
    return np.rec.fromarrays(columns).tobytes()


def build_compressed(*columns):
    data = b"".join(np.ascontiguousarray(column).tobytes() for column in columns)
    packed = lzf.compress(data, 2 * len(data))
    return struct.pack("<II", len(packed), len(data)) + packed


def write_ply(path, colors=RGB, names="red,green,blue", xyz=XYZ, faces=(), encoding="binary_little_endian"):
    columns = [*xyz.T, *colors.T]
    types = {"float32": "float", "float64": "double", "uint8": "uchar", "uint16": "ushort"}
    lines = ["ply", f"format {encoding} 1.0", "comment made by a scanner", f"element vertex {len(xyz)}"]
    lines += [
        f"property {types[c.dtype.name]} {n}" for c, n in zip(columns, ["x", "y", "z", *names.split(",")], strict=True)
    ]
    lines += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header\n"]
    if encoding == "ascii":
        body = build_text(*columns) + "".join(f"{len(face)} {' '.join(map(str, face))}\n" for face in faces).encode()
    else:
        order = ">" if "big" in encoding else "<"
        body = build_binary(*(column.astype(column.dtype.newbyteorder(order)) for column in columns))
        body += b"".join(struct.pack(f"{order}B{len(face)}i", len(face), *face) for face in faces)
    path.write_bytes("\n".join(lines).encode() + body)


PAD = np.zeros(6, "<u4")
PADDED = {"fields": "x y z _ rgb _", "size": "4 4 4 1 4 1", "kind": "F F F U F U", "count": "1 1 1 4 1 4"}
FORMS = {
    "ascii.pcd": build_pcd(build_text(*XYZ.T, OPAQUE)),
    "windows.PCD": b"\xef\xbb\xbf"
    + build_pcd(build_text(*XYZ.T, BITS, separator="\t", end=" \n\n")).replace(b"\n", b"\r\n"),
    "color as a float.pcd": build_pcd(build_text(*XYZ.T, BITS.view("<f4")), kind="F F F F"),
    "bits declared a float.pcd": build_pcd(build_text(*XYZ.T, OPAQUE), kind="F F F F"),
    "integers without alpha.pcd": build_pcd(build_text(*XYZ.T, BITS), kind="F F F F"),
    "signed integers.pcd": build_pcd(build_text(*XYZ.T, OPAQUE.view("<i4")), kind="F F F F"),
    "splats.ply": lambda path: write_ply(path, (RGB / 255 - 0.5) * 2 * np.sqrt(np.pi), "f_dc_0,f_dc_1,f_dc_2"),
    "padded.pcd": build_pcd(build_binary(*XYZ.T, PAD, OPAQUE, PAD) + bytes(100), "binary", **PADDED),
    "doubles.pcd": build_pcd(build_binary(BITS, *XYZ.T.astype("<f8")), "binary", "rgba x y z", "4 8 8 8", "U F F F"),
    "width 1.pcd": build_pcd(build_binary(*XYZ.T, BITS), "binary", width=1, height=6),
    "compressed.pcd": build_pcd(build_compressed(*XYZ.T, OPAQUE), "binary_compressed", **PADDED),
    "binary.ply": write_ply,
    "text mesh.ply": lambda path: write_ply(path, faces=[(0, 1, 3), (0, 1, 3, 4)], encoding="ascii"),
    "big-endian mesh.ply": lambda path: write_ply(
        path, xyz=XYZ.astype("f8"), faces=[(0, 1, 3, 4), (0, 1, 3)], encoding="binary_big_endian"
    ),
    "float colors.ply": lambda path: write_ply(path, RGB / np.float32(255), "r,g,b"),
    "16-bit colors.ply": lambda path: write_ply(path, RGB * np.uint16(257), "diffuse_red,diffuse_green,diffuse_blue"),
    "to 255.npy": np.column_stack([XYZ, RGB]),
    "to 1.npy": np.column_stack([XYZ, RGB / 255]),
}


def read_file(directory, name, content, **options):
    path = directory / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    return open_input(path, InputOptions(**options)).read(0)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_points_and_colors(tmp_path, name):
    frame = read_file(tmp_path, name, FORMS[name])
    np.testing.assert_array_equal(frame.xyz, XYZ)
    np.testing.assert_array_equal(frame.color, RGB)


def test_an_organized_cloud_keeps_its_rows(tmp_path):
    frame = read_file(
        tmp_path, "a.pcd", build_pcd(build_compressed(*XYZ.T, BITS), "binary_compressed", width=3, height=2)
    )
    np.testing.assert_array_equal(frame.xyz, XYZ.reshape(2, 3, 3))


def test_millimetres_are_refused_until_they_are_declared(tmp_path):
    with pytest.raises(ValueError, match="--units-per-m 1000"):
        read_file(tmp_path, "a.npy", XYZ * 1000)
    np.testing.assert_allclose(read_file(tmp_path, "a.npy", XYZ * 1000, units_per_m=1000).xyz, XYZ)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pcd", b"", "no header"),
        ("a.pcd", FORMS["ascii.pcd"].rsplit(b"\n", 2)[0], "declares 6 points, and it holds 5"),
        ("a.pcd", FORMS["doubles.pcd"][:-1], "truncated"),
        ("a.pcd", FORMS["compressed.pcd"][:-1], "truncated"),
        ("a.pcd", build_pcd(build_compressed(*XYZ.T), "binary_compressed"), "do not match its header"),
        ("a.pcd", build_pcd(b"", "zip"), "its DATA is 'zip'"),
        ("a.pcd", build_pcd(b"", fields="x y u v"), "no z, only x, y, u, v"),
        ("a.pcd", build_pcd(b"", width=5), "6 POINTS, but WIDTH 5"),
        ("a.pcd", build_pcd(b"", width=10**10).replace(b"POINTS 6", b""), "over the limit"),
        ("a.pcd", build_pcd(build_text(*XYZ.T, BITS).replace(b".", b",")), "0,5"),
        ("a.ply", b"ply\nformat ascii 1.0\nelement face 1\nend_header\n", "must be vertices"),
        ("a.ply", FORMS["ascii.pcd"], "no header"),
        ("a.npy", XYZ.T[:, :5], r"shape is \(3, 5\)"),
        ("a.npy", np.column_stack([XYZ, -np.ones((6, 3))]), "are they normals"),
        ("a.npy", np.zeros((20, 20, 3), np.uint8), "uint8 values"),
        ("a.npy", pickle.dumps(XYZ), "magic string"),
        ("a.npy", np.array([{}]), "Python objects"),
        ("a.pcd", build_pcd(b"", "binary", count="1 1 1 100000000"), "bytes, over the limit"),
        ("a.las", b"LASF", "expected one of .pcd, .ply"),
    ],
)
def test_an_unusable_file_is_refused_with_its_name_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_file(tmp_path, name, content)


@pytest.mark.parametrize("name", ["ascii.pcd", "padded.pcd", "compressed.pcd", "binary.ply", "text mesh.ply"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name):
    read_file(tmp_path, name, FORMS[name])
    content, rng, error_count = (tmp_path / name).read_bytes(), np.random.default_rng(0), 0
    for offset in range(len(content)):
        try:
            read_file(
                tmp_path, name, content[:offset] + rng.bytes(rng.integers(3)) + content[offset + 1 :], units_per_m=1
            )
        except ValueError as error:
            assert name in str(error)
            error_count += 1
    assert error_count > 30


def test_written_clouds_read_back_with_other_libraries(tmp_path):
    open3d = pytest.importorskip("open3d")
    frame = Frame.from_points(XYZ.reshape(2, 3, 3), RGB.reshape(2, 3, 3))
    labels = np.array([[1, 1, NONE], [NONE, 7, 7]], np.uint16)
    result = Result(labels, labels - 1, labels / np.float32(10), {1: "café\nend_header", 7: "DATA ascii"}, [])
    for name, content in {"a.pcd": encode_pcd(frame, result), "a.ply": encode_ply(frame, result)}.items():
        actual = read_file(tmp_path, name, content)
        np.testing.assert_array_equal(actual.xyz[actual.valid], frame.xyz[frame.valid])
        expected = open3d.io.read_point_cloud(str(tmp_path / name), remove_nan_points=True)
        np.testing.assert_allclose(np.array(expected.colors) * 255, frame.color[frame.valid])
    with (tmp_path / "a.ply").open("rb") as file:
        assert read_ply_vertices(file)["label"].tolist() == labels[frame.valid].tolist()
    assert rb'comment label 1 "caf\u00e9\nend_header"' in (tmp_path / "a.ply").read_bytes().splitlines()
    expected = open3d.t.io.read_point_cloud(str(tmp_path / "a.pcd"))
    assert expected.point["instance"].numpy().ravel().tolist() == (labels - 1).ravel().tolist()


def test_real_clouds_read_as_open3d_reads_them(shared_data):
    open3d = pytest.importorskip("open3d")
    paths = [path for path in sorted(shared_data.glob("clouds/*.p[cl][dy]")) if "descriptors" not in path.name]
    assert len(paths) >= 10
    for path in paths:
        actual, expected = open_input(path).read(0), open3d.io.read_point_cloud(str(path))
        np.testing.assert_allclose(actual.points.reshape(-1, 3), expected.points, rtol=1e-6, err_msg=path.name)
        colors = np.zeros((0, 3)) if actual.color is None else actual.color.reshape(-1, 3)
        np.testing.assert_allclose(colors / 255, expected.colors, err_msg=path.name)


@pytest.mark.parametrize("encode", [encode_pcd, encode_ply])
def test_utm_coordinates_keep_their_precision_through_a_file(tmp_path, encode):
    xyz = np.add(np.random.default_rng(0).random((50, 3)), [500_000, 5_400_000, 200])
    frame = read_file(
        tmp_path, "a.ply", lambda path: write_ply(path, np.resize(RGB, (50, 3)), xyz=xyz, encoding="ascii")
    )
    labels = np.zeros(50, np.uint16)
    content = encode(frame, Result(labels, labels, labels.astype(np.float32), {}, []))
    written = read_file(tmp_path, f"b.{encode.__name__[-3:]}", content, pose=(0, 0, 1, 0, 0, 0, 1))
    np.testing.assert_allclose(written.posed_xyz(), np.add(xyz, [0, 0, 1]), rtol=0, atol=1e-5)
    np.testing.assert_array_equal(written.color, frame.color)
