from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from fewshot3d_core.bank.bank import Bank

IMAGES = "depth.png --color color.jpg --intrinsics k.txt"


def join_numbers(*values):
    return ",".join(map(str, np.hstack(values)))


@pytest.mark.parametrize(
    "prompt_kind", ["pixel", "point", "rect", "box", "mask", "soft mask", "transparent mask", "palette mask", "array"]
)
def test_every_prompt_selects_the_ball(fewshot3d, taught_view, prompt_kind):
    mask, box, pose = taught_view.mask("ball"), taught_view.box("ball"), taught_view.frame.pose
    pixels = np.argwhere(mask)[:, ::-1]
    x, y = pixels.mean(0).astype(int)
    mask_image = (
        Image.fromarray(mask).convert("L").resize((1280, 960), Image.Resampling.NEAREST)
    )  # the color image's size
    mask_image.convert("RGB").filter(ImageFilter.BLUR).save("soft.jpg")
    Image.merge("LA", [mask_image.point(lambda _: 0), mask_image]).save("transparent.png")
    mask_image.point(lambda value: value // 255).save("ones.png")
    palette_mask = Image.fromarray((~mask).astype(np.uint8))
    palette_mask.putpalette([255, 255, 255, 0, 0, 0])
    palette_mask.save("palette.png")
    np.save("mask.npy", mask)
    prompt = {
        "pixel": f"--pixel {2 * x},{2 * y}",
        "point": f"--point {join_numbers(taught_view.frame.posed_xyz()[y, x])}",
        "rect": f"--rect {join_numbers(2 * pixels.min(0) - 10, 2 * np.ptp(pixels, axis=0) + 20)}",
        "box": f"--box {join_numbers(box.center, box.size, box.yaw)}",
        "mask": "--mask ones.png",
        "soft mask": "--mask soft.jpg",
        "transparent mask": "--mask transparent.png",
        "palette mask": "--mask palette.png",
        "array": "--mask mask.npy",
    }[prompt_kind]
    pose_option = f"--pose {join_numbers(pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())}"
    selection = fewshot3d.run_json(f"teach ball {IMAGES} {pose_option} {prompt} --dry-run --bank new.bank")
    assert selection["points"] == pytest.approx(mask.sum(), rel=0.15)
    np.testing.assert_allclose(selection["box"]["center"], box.center, atol=0.03)
    assert not Path("new.bank").exists()


def test_an_example_is_stored_in_the_default_bank_and_detected(fewshot3d, tmp_path):
    name = "tasse à café/../[bold]0123"
    support = fewshot3d.run_json(f"teach '{name}' {IMAGES} --preview preview.png")
    assert [(s.id, s.class_name) for s in Bank(tmp_path / "ros/fewshot3d/default.bank").list_supports()] == [
        (support["id"], name)
    ]
    assert (support["shots"], Image.open("preview.png").size) == (1, (1280, 960))
    assert Path("preview.png").stat().st_mode & 0o777 == 0o600
    assert fewshot3d("detect later.npy").stdout.splitlines()[1].startswith(f"0   {name}  ")


def test_cut_out_selects_every_point_and_a_negative_needs_no_name(fewshot3d, taught_view):
    np.save("ball.npy", taught_view.frame.xyz[taught_view.mask("ball")])
    support = fewshot3d.run_json("teach '' ball.npy --cut-out --negative")
    assert (support["points"], support["negative"], support["shots"]) == (taught_view.mask("ball").sum(), True, 0)


def test_the_first_frame_that_has_color_is_the_default(fewshot3d):
    colors = Path("recording/rgb.txt")
    colors.write_text(colors.read_text().split("\n", 1)[1])
    assert fewshot3d.run_json("teach mug recording --dry-run")["frame"] == 1
    assert "in frame 0, without color" in fewshot3d("teach mug recording --dry-run --frame 0").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("' ' later.npy", "the class name is empty"),
        ("mug nowhere.pcd", "nowhere.pcd does not exist"),
        ("mug color.jpg", "not a cloud, a depth image or a bag"),
        ("mug later.npy --cut-out --point 1,2,3", "--point and --cut-out are mutually exclusive"),
        ("mug later.npy --pixel 1,2", "--pixel needs an image or an organized cloud"),
        ("mug later.npy --point 0,5,0,2,1,0", "--point takes 3 comma-separated numbers"),
        ("mug later.npy --box ''", "--box takes 6 or 7 or 10 comma-separated numbers"),
        ("mug later.npy --box 9,9,9,1,1,1", "holds 0 points"),
        ("mug later.npy --units-per-m 0", "must be a positive number"),
        (f"mug {IMAGES} --pixel 1280,5", "outside the 1280x960 image"),
        (f"mug {IMAGES} --mask color.jpg", "hold only 0 and one other value"),
        (f"mug {IMAGES} --preview color.jpg --force", "is an input of this command"),
        pytest.param(f"mug {IMAGES}" + " --pixel 640,500" * 33, "1 to 32 clicks", id="click limit"),
        ("mug later.npy --negative", 'no class named "mug"'),
        ("mug depth.png --intrinsics k.text", "unless it is a file"),
        ("mug recording --frame 3", "--frame 3 is out of range: the input has 3"),
    ],
)
def test_an_invalid_request_gives_a_one_line_error_and_creates_no_bank(fewshot3d, arguments, cause):
    assert cause in fewshot3d.expect_error(f"teach {arguments} --bank new.bank")
    assert not Path("new.bank").exists()


def test_a_negative_of_a_misspelled_class_is_refused(taught_cli):
    assert 'no class named "mgu"; the bank has "mug", "ball"' in taught_cli.expect_error(
        "teach mgu later.npy --negative"
    )
    assert taught_cli.run_json("teach mug later.npy --negative")["shots"] == 1


def test_a_name_is_normalized_and_a_case_variant_is_refused_in_a_dry_run_too(taught_cli):
    assert 'the class "mug"' in taught_cli.expect_error("teach Mug later.npy --dry-run")
    support = taught_cli.run_json(f"teach ' mug ' {IMAGES} --pixel 640,500")
    assert (support["class_name"], support["shots"]) == ("mug", 2)
