"""Nuclei on real DAB, and their types in squamous and lung tissue."""

import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely
from common import linked, listed, parser
from scipy import ndimage

import cellstrata
from cellstrata.datasets.settings import matches
from cellstrata.formats.label_image import read_values
from cellstrata.geometry import centres
from cellstrata.training.recipe import DatasetRecipe

RECIPE = Path(__file__).parents[1] / "recipes" / "nuclei-4.toml"
SQUAMOUS_TEST_MPP = {"skin": 0.499, "oesophagus": 0.35, "thick_skin": 0.7, "anal": 1.0}
NEAR_UM = 1


@dataclass(frozen=True)
class Case:
    image: Path
    labels: Path
    mpp: float
    found: geopandas.GeoDataFrame

    def under_centroids(self, values: np.ndarray) -> np.ndarray:
        x, y = centres(self.found.geometry.to_numpy()).astype(int).T
        return values[y, x]


def cases(data: Path, name: str, split: str, **options: object) -> Iterator[Case]:
    """The validation split is what the recipe holds out of the training split."""
    stated = next(d for d in tomllib.loads(RECIPE.read_text())["datasets"] if d["name"] == name)
    recipe = DatasetRecipe.model_validate(stated)
    is_held_out = split == "validation" or not (data / name / split).is_dir()
    folder = data / name / ("train" if is_held_out else split)
    for image in sorted((folder / "images").iterdir()):
        if not is_held_out or matches(image.stem, recipe.exclude):
            mpp = SQUAMOUS_TEST_MPP.get(image.stem) or recipe.mpp_for(image.stem)
            (labels,) = (folder / "labels").glob(f"{image.stem}.*")
            yield Case(image, labels, mpp, cellstrata.segment(image, mpp=mpp, **options).objects)


def marked_points(cases: Iterator[Case]) -> dict[str, float]:
    tables = []
    for case in cases:
        table = pd.read_csv(case.labels)
        point, nucleus = shapely.STRtree(case.found.geometry).query_nearest(
            shapely.points(table[["x", "y"]]), NEAR_UM / case.mpp, all_matches=False
        )
        tables.append(table.assign(type=pd.Series(case.found["class"].to_numpy()[nucleus], point)))
    table = pd.concat(tables)
    found = table["type"].notna().groupby(table["class"].to_numpy()).mean()
    figures = {f"{name} found": share for name, share in found.items()}
    return figures | {"typed epithelial": (table["type"].dropna() == "epithelial").mean()}


def centroids_on_labels(cases: Iterator[Case]) -> dict[str, float]:
    hits = [case.under_centroids(read_values(case.labels)) > 0 for case in cases]
    return {"centroids on a labelled nucleus": np.concatenate(hits).mean()}


def stained_cells(cases: Iterator[Case]) -> dict[str, float]:
    hits = []
    for case in cases:
        cells, count = ndimage.label(read_values(case.labels))
        hits.append(np.isin(np.arange(count) + 1, case.under_centroids(cells)))
    return {"stained cells with a nucleus": np.concatenate(hits).mean()}


def panoptic_quality(cases: Iterator[Case]) -> dict[str, float]:
    cases = list(cases)
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as truth:
        linked(cases[0].image.parents[1], [case.image.stem for case in cases], Path(truth))
        for case in cases:
            found = cellstrata.Segmentation(case.found)
            cellstrata.export(found, Path(out, f"{case.image.stem}.geojson"))
        return {"PQ": cellstrata.evaluate(truth, out, mpp=cases[0].mpp).summary["pq"]}


def types_by_region(cases: Iterator[Case], **regions: int) -> dict[str, float]:
    table = pd.concat(
        case.found.assign(region=case.under_centroids(read_values(case.labels))) for case in cases
    )
    return {
        f"{kind} in {name}": (table["class"][table["region"] == value] == kind).mean()
        for kind in ("epithelial", "inflammatory")
        for name, value in regions.items()
    }


MEASURES = {
    "ki67-bcdata": marked_points,
    "ki67-deepliif": centroids_on_labels,
    "epcam": panoptic_quality,
    "lyon": stained_cells,
    "squamous": partial(types_by_region, epithelium=2, stroma=1),
    "wsss4luad": partial(types_by_region, tumour=1, stroma=2),
}


def figures(data: Path, name: str, split: str = "test", **options: object) -> dict[str, float]:
    """Shares are pooled over the images. A set without a test split gives its held-out images."""
    return MEASURES[name](cases(data, name, split, **options))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="nuclei")
    arguments.add_argument("--accurate", action="store_true")
    arguments.add_argument("--split", choices=["test", "validation"], default="test")
    arguments.add_argument("--sets", nargs="+", choices=MEASURES, default=list(MEASURES))
    options = arguments.parse_args()
    for name in options.sets:
        found = figures(
            options.data, name, options.split, model=options.model, accurate=options.accurate
        )
        print(f"{name}: {listed(found)}", flush=True)


if __name__ == "__main__":
    main()
