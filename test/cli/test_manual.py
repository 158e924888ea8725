"""The examples and option lists in the CLI and stream documentation match the code."""

import re
import shlex
from pathlib import Path

import typer

from fewshot3d_core import FewShot3D
from fewshot3d_core.cli.main import app
from fewshot3d_core.evaluation.episodes import AnnotatedIndex

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "cli.md").read_text()


def test_the_first_example_runs_and_finds_the_mug(fewshot3d):
    setup_command, *commands = re.search(r"```bash\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    exec(shlex.split(setup_command)[2], {})
    outputs = [fewshot3d(command.removeprefix("fewshot3d ")).stdout for command in commands]
    assert outputs[2].splitlines()[1].split()[1] == "mug"
    assert outputs[3].splitlines()[1].split() == ["mug", "2", "2", "fine"]


def test_the_page_documents_exactly_the_existing_options():
    commands = typer.main.get_command(app).commands
    documented_commands = [
        *(commands[name] for name in ("teach", "detect", "download", "doctor")),
        *commands["bank"].commands.values(),
    ]
    options = {
        name
        for command in documented_commands
        for option in command.params
        for name in option.opts + option.secondary_opts
    }
    assert set(re.findall(r"--[a-z][a-z-]+", PAGE)) ^ {name for name in options if name[:2] == "--"} == {
        "--help",
        "--tracking",
        "--key-frames",
    }


def test_the_stream_example_tracks_the_mug(fewshot3d, capsys):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    (example,) = (example for example in examples if "Stream(" in example)
    exec(example, {"model": FewShot3D.load(bank="taught.bank")})
    ids = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.split()[1] == "mug"]
    assert len(ids) == 3 and len(set(ids)) == 1


def test_the_evaluation_page_documents_every_frame_folder_option_and_a_valid_index():
    page = (DOCS / "evaluation.md").read_text()
    options = {name for option in typer.main.get_command(app).commands["eval"].params for name in option.opts}
    undocumented = {name for name in options if name[:2] == "--"} ^ set(re.findall(r"--[a-z][a-z-]+", page))
    assert undocumented == {"--only", "--weights", "--untrained", "--report"}
    index = AnnotatedIndex.model_validate_json(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert [episode.queries for episode in index.select_episodes(None)] == [["b"]]
