"""Time each feature from the command line and from Python, on a small and on a large input."""

import shutil
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import tifffile
from common import parser, run_command
from PIL import Image

import cellstrata

# Neither is a multiple of a model's, so both are resampled, as Hamamatsu's scans are.
SMALL_MPP, LARGE_MPP = 0.46, 0.23
EXPORTS = {"qupath": "a.geojson", "csv": "a.csv", "coco": "a.json", "asap": "a.xml"}
EXPORTS |= {"ome-tiff": "a.ome.tif", "hovernet-mat": "a.mat"}


def write_inputs(data: Path, folder: Path) -> dict[Path, float]:
    """Made of CMU-1, which no model learnt from."""
    skin = tifffile.imread(data / "slides" / "cmu-1-small-region.svs")
    Image.fromarray(skin[900:1412, 900:1412]).save(folder / "small.png")
    part = np.asarray(Image.fromarray(skin[700:2700, 700:1700]).resize((2000, 4000), Image.LANCZOS))
    tifffile.imwrite(
        folder / "large.tif",
        np.tile(part, (3, 6, 1)),
        tile=(512, 512),
        compression="jpeg",
        compressionargs={"level": 85},
    )
    return {folder / "small.png": SMALL_MPP, folder / "large.tif": LARGE_MPP}


def timed(name: str, command: str, *inputs: Path, **options: object) -> None:
    """Python's time is that of a second call, with the libraries loaded."""
    out = options.get("out") or options.get("path")
    flags = [
        part
        for key, value in options.items()
        for part in ("-o" if value is out else f"--{key}", value)
        if part is not True
    ]
    seconds = []
    for run in (lambda: getattr(cellstrata, command)(*inputs, **options),) * 2 + (
        lambda: run_command(command, *inputs, *flags),
    ):
        shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    print(f"  {name}: command {seconds[2]:.2f} s, Python {seconds[1]:.2f} s", flush=True)


def main() -> None:
    data = parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")  # about what a format cannot hold
    print(f"--help: {min(run_command('--help').seconds for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for image, mpp in write_inputs(data, folder).items():
            out, other = folder / "out", folder / "other"
            result = cellstrata.segment(image, out, mpp=mpp)
            print(
                f"{image.name}: {result.run.analysed_mm2:.3g} mm², {len(result.objects):,} nuclei"
            )
            timed("segment", "segment", image, out=other, mpp=mpp)
            timed("--accurate", "segment", image, out=other, mpp=mpp, accurate=True)
            timed("colon", "segment", image, out=other, mpp=mpp, model="colon")
            centres = result.objects.centroid.get_coordinates()
            centres.to_csv(folder / "points.csv", index=False)
            timed("outline", "outline", image, points=folder / "points.csv", out=other, mpp=mpp)
            timed("measure", "measure", result.folder, out=folder / "table.csv")
            timed(
                "report",
                "measure",
                result.folder,
                out=folder / "table.csv",
                report=folder / "a.html",
            )
            for name, file in EXPORTS.items():
                timed(name, "export", result.folder, path=folder / file, format=name)


if __name__ == "__main__":
    main()
