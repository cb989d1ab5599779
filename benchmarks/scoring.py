"""Time each protocol on 100,000 objects against 100,000, and check PQ against StarDist's."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
import tifffile
from common import TILE, parser, run_command, segmented

COUNT, SIDE = 100_000, 10_240
STARDIST = """
import sys, numpy
from stardist.matching import matching
print(matching(*numpy.load(sys.argv[1]), thresh=0.5 + 1e-6).panoptic_quality)
"""


def write_crowd(folder: Path) -> None:
    import cellstrata
    from cellstrata.segmentation import object_table

    random = np.random.default_rng(0)
    places = np.column_stack(np.divmod(np.arange(COUNT), 317)) * 32.0 + 32
    for name in ("set", "found"):
        points = shapely.points(places + random.normal(0, 3, places.shape))
        outlines = shapely.buffer(points, random.uniform(9, 15, COUNT), quad_segs=6)
        objects = object_table(outlines, random.choice(["a", "b", "c"], COUNT))
        cellstrata.export(cellstrata.Segmentation(objects), folder / name / "crowd.geojson")
    tiles = (np.full((TILE, TILE, 3), 128, np.uint8) for _ in range((SIDE // TILE) ** 2))
    options = {"dtype": np.uint8, "tile": (TILE, TILE), "compression": "zlib"}
    tifffile.imwrite(folder / "set/crowd.tif", tiles, shape=(SIDE, SIDE, 3), **options)


def against_stardist(python: str, dataset: Path, scratch: Path) -> None:
    """On label images, since StarDist's matching knows no overlaps."""
    import cellstrata
    from cellstrata.geometry import label_image

    segmented(dataset, "nuclei", 0.25, scratch / "out")
    (scratch / "ids").mkdir()
    theirs = {}
    for path in sorted((dataset / "labels").iterdir()):
        sides = cellstrata.load(path), cellstrata.load(scratch / "out" / path.stem)
        ids = [label_image(each.objects.geometry.to_numpy(), *sides[1].size) for each in sides]
        np.save(scratch / "pair.npy", ids)
        tifffile.imwrite(scratch / "ids" / f"{path.stem}.tif", ids[1].astype(np.uint16))
        printed = subprocess.check_output([python, "-c", STARDIST, scratch / "pair.npy"])
        theirs[path.stem] = float(printed.split()[-1])
    images = cellstrata.evaluate(dataset, scratch / "ids", mpp=0.25).images
    largest = max(abs(each["pq"] - theirs[each["name"]]) for each in images)
    print(f"PQ of {len(images)} images differs from StarDist's by at most {largest:.1e}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--stardist-python", help="without it, that check is left out")
    arguments.add_argument("--write", type=Path, help="only write the objects to this folder")
    options = arguments.parse_args()
    if options.write:
        write_crowd(options.write)
        return
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # In a process of its own, since a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, "--write", scratch], check=True)
        for protocol in ("nuclei", "objects", "cytology", "points"):
            sides = scratch / "set", scratch / "found"
            run = run_command("evaluate", *sides, "--mpp", 0.25, "--protocol", protocol, "--whole")
            print(f"{protocol}: {run.seconds:.1f} s, {run.peak_megabytes:.0f} MB", flush=True)
        if options.stardist_python:
            against_stardist(options.stardist_python, options.data / "cpm17/test", scratch)


if __name__ == "__main__":
    main()
