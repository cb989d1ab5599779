"""The command line: arguments in, one public function called, progress and summaries out."""

import atexit
import gc
import logging
from pathlib import Path
from typing import Annotated, cast

import typer

import cellstrata
from cellstrata.cli.output import progress_bar, show_error, show_result
from cellstrata.errors import CellstrataError
from cellstrata.limits import BLOCK_SIZE

app = typer.Typer(
    help="Find typed nuclei in pathology slides, on a CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _out(help_text: str) -> typer.models.OptionInfo:
    return cast(typer.models.OptionInfo, typer.Option("--out", "-o", help=help_text))


@app.command()
def demo(out: Annotated[Path, _out("Folder for the result.")] = Path("cellstrata-demo")) -> None:
    """Segment a sample micrograph, offline."""
    show_result("The sample (colon, haematoxylin with DAB)", cellstrata.demo(out))


@app.command()
def segment(
    inputs: Annotated[list[Path], typer.Argument(help="Slides or images.")],
    out: Annotated[Path, _out("Folder that gets a result folder for each input.")],
    model: Annotated[str, typer.Option(help="A shipped model's name, or a folder.")] = "nuclei",
    mpp: Annotated[
        float | None,
        typer.Option(help="µm per pixel, in place of the file's: about 0.25 at 40x, 0.5 at 20x."),
    ] = None,
    roi: Annotated[
        Path | None,
        typer.Option(
            help="GeoJSON polygons to stay within, or a folder of them named as the slides."
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Blocks at once, a core each. [default: use all cores]")
    ] = None,
    block_size: Annotated[int, typer.Option(help="A block's side, in model pixels.")] = BLOCK_SIZE,
) -> None:
    """Find the nuclei of slides, and their types."""
    failed = False
    for path in inputs:
        try:
            with progress_bar(path.name) as progress:
                result = cellstrata.segment(
                    path,
                    out,
                    model=model,
                    mpp=mpp,
                    roi=roi,
                    workers=workers,
                    block_size=block_size,
                    progress=progress,
                )
            show_result(str(path), cast("cellstrata.Result", result))
        except CellstrataError as error:
            show_error(error)
            failed = True
    raise typer.Exit(int(failed))


@app.command()
def export(
    result: Annotated[Path, typer.Argument(help="One slide's result folder.")],
    out: Annotated[Path, _out("File to write, such as slide.geojson.")],
    format: Annotated[str | None, typer.Option(help="qupath. [default: by suffix]")] = None,
) -> None:
    """Write a result as GeoJSON for QuPath."""
    typer.echo(f"Wrote {cellstrata.export(result, out, format=format)}")


@app.command()
def train(
    recipe: Annotated[Path, typer.Argument(help="A TOML recipe.")],
    out: Annotated[Path, _out("Folder for the model. A stopped run goes on from there.")],
) -> None:
    """Train a model from a recipe."""
    folder = cellstrata.train(recipe, out, report=lambda line: typer.echo(line, err=True))
    typer.echo(f"The model is in {folder}")


def main() -> None:
    # Loading the libraries makes many objects and no garbage; looking for it costs a fifth of that.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # What these log about a damaged file, our own error says in one sentence.
    for library in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        app()
    except CellstrataError as error:
        show_error(error)
        raise SystemExit(1) from None
