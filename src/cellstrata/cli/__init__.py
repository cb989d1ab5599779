"""The command line: arguments in, one public function called, progress and summaries out."""

import atexit
import gc
import sys
import warnings
from io import TextIOWrapper
from typing import Annotated, cast

import typer

import cellstrata
from cellstrata.cli import (
    classify,
    demo,
    evaluate,
    export,
    inspect,
    measure,
    models,
    outline,
    segment,
    teach,
    train,
    view,
)
from cellstrata.cli.help import PlainCommand
from cellstrata.cli.output import show_error, show_line
from cellstrata.errors import CellstrataError
from cellstrata.processes import prepare_process
from cellstrata.wording import as_command

app = typer.Typer(
    help="Find and measure nuclei, cells and tissue layers in pathology slides. "
    "Start with `cellstrata demo`, and add --help to any command for its options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    inspect.inspect,
    segment.segment,
    view.view,
    outline.outline,
    export.export,
    measure.measure,
    teach.teach,
    classify.classify,
    train.train,
    evaluate.evaluate,
):
    app.command(cls=PlainCommand)(command)
app.add_typer(models.models_app, name="models")


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"cellstrata {cellstrata.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    context.with_resource(as_command())


def _skip_last_collection() -> None:
    """It only delays the exit. But without it, PyTorch's compiler prints pages about leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    prepare_process()
    # A pipe on Windows has a local encoding, which may lack µ or the letters of a name.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    atexit.register(_skip_last_collection)
    warnings.showwarning = lambda message, *_, **__: show_line(str(message))
    try:
        app()
    except CellstrataError as error:
        show_error(error)
        raise SystemExit(1) from None
