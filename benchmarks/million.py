"""Segment a slide of a million nuclei, then time measuring and exporting it."""

import json
import shutil
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from common import parser, run_command, write_mosaic


def size_of(paths) -> int:
    return sum(path.stat().st_size for path in paths)


@contextmanager
def watched(out: Path):
    """The bytes in the scratch folders, twice a second."""
    sizes, is_over = [0], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.5):
            with suppress(OSError):
                sizes.append(size_of(out.glob(".partial-*/*/*")))

    threading.Thread(target=watch, daemon=True).start()
    yield sizes
    is_over.set()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--side", type=int, default=46, help="images a side")
    arguments.add_argument("--canvas", type=int, default=100_000, help="the slide's side in pixels")
    arguments.add_argument("--keep", type=Path, help="a folder that keeps the slide for next time")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        slide, result = folder / "mosaic.tif", folder / "mosaic"
        if not slide.exists():
            write_mosaic(options.data, slide, options.side, options.canvas)
        shutil.rmtree(result, ignore_errors=True)
        commands = {
            "segment": ("segment", slide, "-o", folder),
            "GeoJSON, measuring shapes": ("export", result, "-o", Path(scratch, "a.geojson")),
            "geometric measures": ("measure", result, "-o", folder / "a.csv", "--no-stain"),
            "GeoJSON with those": ("export", result, "-o", Path(scratch, "a.geojson")),
            "all measures": ("measure", result, "-o", folder / "a.csv"),
        }
        whole = None
        for name, command in commands.items():
            Path(scratch, "a.geojson").unlink(missing_ok=True)
            with watched(folder) as sizes:
                run = run_command(*command)
            if command[0] == "segment":
                count = sum(json.loads((result / "run.json").read_bytes())["counts"].values())
                stored = size_of(result.iterdir())
                print(f"{count:,} nuclei in {stored / 1e6:.0f} MB")
                print(f"scratch space: at most {max(sizes) / stored:.2f} times that")
            whole = whole or run.seconds
            share = run.seconds / whole
            print(
                f"{name}: {run.seconds:.1f} s, {share:.1%}, {run.peak_megabytes:.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
