"""`fewshot3d simulate`: write simulated training scenes."""

from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track


def simulate_scenes(
    config: Annotated[Path, typer.Argument(help="A YAML file, such as experiments/simulation/rooms.yaml.")],
    output_directory: Annotated[Path, typer.Argument(help="A new or empty directory for the frames.")],
    scenes: Annotated[int, typer.Option(min=1, help="The number of scenes.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
    dev_every: Annotated[
        int, typer.Option(min=0, help="Hold out every nth scene as the split 'dev'; 0 for none.")
    ] = 10,
) -> None:
    """Write labeled views of random rooms or tabletops as a frame folder."""
    from fewshot3d_core.simulation.config import read_simulation_config
    from fewshot3d_core.simulation.simulator import write_simulation

    write_simulation(
        read_simulation_config(config), output_directory, track(range(scenes), "Simulating"), seed, dev_every
    )
    typer.echo(f"Wrote {scenes} scenes to {output_directory}")
