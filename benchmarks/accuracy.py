"""Score the installed command on the test splits, at the labels' own resolution."""

import tempfile
from pathlib import Path
from statistics import fmean

from common import parser, run_command

import cellstrata
from cellstrata.formats.labels import read_labels
from cellstrata.metrics.matching import match
from cellstrata.training.examples import labelled_images

CONSEP_CLASSES = {"1": "other", "2": "inflammatory", "3": "epithelial", "4": "stromal"}


def score(split: Path, model: str) -> str:
    files = labelled_images(split)
    scores, types = [], []
    with tempfile.TemporaryDirectory() as out:
        images = [image for image, _ in files]
        run_command("segment", *images, "-o", out, "--mpp", 0.25, "--model", model)
        for image, labels in files:
            result, truth = cellstrata.load(Path(out, image.stem)), read_labels(labels).objects
            found, slide = result.objects, result.run.slide
            pairs = match(
                truth.geometry.to_numpy(), found.geometry.to_numpy(), slide.width, slide.height
            )
            scores.append((pairs.panoptic_quality, pairs.detection_quality, pairs.iou.mean()))
            true_types = truth["class"].iloc[pairs.true].dropna().map(CONSEP_CLASSES)
            types += zip(true_types, found["class"].iloc[pairs.predicted], strict=False)
    pq, dq, sq = (fmean(column) for column in zip(*scores, strict=True))
    line = f"PQ {pq:.3f}, DQ {dq:.3f}, SQ {sq:.3f}, means over {len(files)} images"
    for name in CONSEP_CLASSES.values() if types else ():
        right = [found == name for true, found in types if true == name]
        line += f"\n  {name}: {fmean(right):.0%} of {len(right):,} matched nuclei typed right"
    return line


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="nuclei")
    options = arguments.parse_args()
    for name in ("monuseg", "consep", "cpm17"):
        print(f"{name} test: {score(options.data / name / 'test', options.model)}")


if __name__ == "__main__":
    main()
