"""Segment a slide of a million nuclei, then time measuring and exporting it."""

import tempfile
from pathlib import Path

from common import parser, run_command, write_mosaic


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--side", type=int, default=46, help="images a side")
    arguments.add_argument("--keep", type=Path, help="a folder that keeps the slide for next time")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        slide, result = folder / "mosaic.tif", folder / "mosaic"
        if not slide.exists():
            write_mosaic(options.data, slide, options.side)
        commands = {
            "segment": ("segment", slide, "-o", folder),
            "GeoJSON with shapes": ("export", result, "-o", Path(scratch, "a.geojson")),
            "geometric measures": ("measure", result, "-o", folder / "a.csv", "--no-stain"),
            "all measures": ("measure", result, "-o", folder / "a.csv"),
            "GeoJSON with all measures": ("export", result, "-o", Path(scratch, "a.geojson")),
        }
        whole = None
        for name, command in commands.items():
            run = run_command(*command)
            whole = whole or run.seconds
            share = run.seconds / whole
            print(
                f"{name}: {run.seconds:.1f} s, {share:.1%}, {run.peak_megabytes:.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
