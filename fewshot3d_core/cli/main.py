"""The `fewshot3d` command. Subcommands import torch and other slow modules lazily, so that --help is fast."""

import logging
from typing import Any

import typer
from typer.core import TyperGroup

from fewshot3d_core.cli import bank, detect, evaluate, experiments, finetune, machine, simulate, teach
from fewshot3d_core.runtime.process import configure_process
from fewshot3d_core.text import escape_unprintable

EXTRA_BY_MODULE = {"lightning_fabric": "train", "tensorboard": "train", "open3d": "simulation"}


class _EscapingFormatter(logging.Formatter):
    """Escapes control characters, because warnings quote class names and file names."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_unprintable(super().formatMessage(record))


class _ErrorReportingGroup(TyperGroup):
    """Reports invalid input, I/O errors and missing extras as one line on stderr, with exit status 1."""

    def invoke(self, ctx: Any) -> Any:
        configure_process()
        if logging.lastResort is not None:
            logging.lastResort.setFormatter(_EscapingFormatter())
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if error.name not in EXTRA_BY_MODULE:
                raise
            message = (
                f"this command needs {error.name}: in the clone, run pip install '.[{EXTRA_BY_MODULE[error.name]}]'"
            )
        except ImportError as error:
            if ".so" not in str(error):
                raise
            message = f"a system library is missing, and docs/install.md lists those that are needed: {error}"
        except BrokenPipeError:  # Raised after `| head`; typer handles it.
            raise
        except (ValueError, OSError) as error:
            message = " ".join(line.strip() for line in str(error).splitlines())
        typer.echo(f"Error: {escape_unprintable(message)}", err=True)
        raise typer.Exit(1)


app = typer.Typer(
    cls=_ErrorReportingGroup,
    help="Few-shot 3D perception: boxes and labeled points for objects shown once.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("teach")(teach.teach_example)
app.command("detect")(detect.detect_objects)
app.add_typer(bank.app, name="bank")
app.command("finetune")(finetune.finetune_checkpoint)
app.command("download")(machine.download_backbone)
app.command("doctor")(machine.run_diagnostics)
app.command("train")(experiments.train_experiment)
app.command("eval")(evaluate.evaluate_model)
app.command("simulate")(simulate.simulate_scenes)

if __name__ == "__main__":
    app()
