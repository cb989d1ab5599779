"""The quality stage: what it takes from clean images, what it finds, its estimate and its cost.

The artefacts here are drawn by other code than those that recipes/quality trains on.
"""

import math
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import shapely
from common import parser
from tiles import cut_tiles

import cellstrata
from cellstrata.geometry import lie_in, mask_outline, scale_and_shift
from cellstrata.pipeline.storing import shared_thumbnail
from cellstrata.quality import doubts
from cellstrata.quality.artefacts import find_artefacts
from cellstrata.quality.focus import find_blur
from cellstrata.quality.survey import surveyed
from cellstrata.slides.reasons import with_blur, without
from cellstrata.slides.slide import open_slide
from cellstrata.slides.tissue import find_tissue
from cellstrata.slides.view import View
from cellstrata.workers import start_workers

SETS = {
    **dict.fromkeys(("consep", "monuseg", "cpm17", "tnbc", "pannuke-part"), 0.25),
    **dict.fromkeys(("ki67-bcdata", "ki67-deepliif", "lyon"), 0.25),
    **dict.fromkeys(("brca-m2c", "epcam", "squamous", "isbi2014", "isbi2015"), 0.5),
    **{"dsb2018-colour": 0.35, "ki67-shidc": 0.33, "cric": 0.35},
    **{"glas": 0.62, "wsss4luad": 1.0, "ebhi": 1.4},
}
OTHER_SIZES = {"gbm_image01": 0.5, "gbm_image02": 0.5, "half_": 1.0, "100x": 0.64}
OTHER_SIZES |= {"oesophagus": 0.35, "thick_skin": 0.7, "anal": 1.0}
MODELS = {"cric": "pap", "isbi2014": "cytology", "isbi2015": "cytology"}
UNSEEN_SETS = ("cpm17", "tnbc", "glas")
INKS = {"blue": (28, 62, 158), "green": (24, 112, 72), "black": (26, 24, 30), "red": (190, 28, 44)}


def images(data: Path, name: str, split: str, most: int):
    """`validation` is the last eighth of `train`. It stands in for a `test` that a set lacks."""
    paths = sorted((data / name / "train" / "images").glob("*"))
    paths = paths[-math.ceil(len(paths) / 8) :]
    if split == "test":
        paths = sorted((data / name / "test" / "images").glob("*")) or paths
    for path in paths[:: math.ceil(len(paths) / most)]:
        mpp = next((size for key, size in OTHER_SIZES.items() if key in path.name), SETS[name])
        yield path, cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), mpp


def screened(pixels: np.ndarray, mpp: float, model: str):
    """The tissue, its artefacts and the warnings, as `segment` finds them for one block."""
    with open_slide(pixels, mpp) as slide, start_workers(1) as workers:
        thumbnail, view = shared_thumbnail(slide, workers), View(slide, 0.5)
        tissue = find_tissue(slide, thumbnail)
        found = find_artefacts(thumbnail, tissue, model != "nuclei")
        if blurred := find_blur(view.read(view.box), view.box, view.mpp, mpp):
            found = with_blur(found, scale_and_shift(blurred, view.scale) & tissue)
        sound, areas = without(tissue, found), {name: each.area for name, each in found.items()}
        warnings = doubts.check_slide(slide, sound, model)
        return tissue, found, warnings + doubts.artefact_doubts(areas, sound.area, False)


def clean(data: Path, split: str, most: int) -> None:
    for name in SETS:
        total = lost = warned = count = 0
        for path, pixels, mpp in images(data, name, split, most):
            tissue, found, warnings = screened(pixels, mpp, MODELS.get(name, "nuclei"))
            total, lost = total + tissue.area, lost + sum(each.area for each in found.values())
            warned, count = warned + bool(warnings), count + 1
            for each in warnings:
                print(f"  {path.name}: {each}")
        print(f"{name}: {lost / total:.2%} left out, {warned} of {count} images with a warning")


def varied(data: Path, split: str, most: int) -> None:
    """Good sections as another lab might have them."""
    changes = {
        "dark": lambda image, mpp: 255 * (image / 255) ** 1.8,
        "pale": lambda image, mpp: 255 * (image / 255) ** 0.45,
        "grey": lambda image, mpp: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY),
        "soft": lambda image, mpp: cv2.GaussianBlur(image, None, 0.6 / mpp),
        "tile": lambda image, mpp: image[:256, :256],
    }
    rows = defaultdict(list)
    for name in ("monuseg", "brca-m2c", "glas", "epcam", "lyon", "ki67-bcdata", "squamous"):
        for path, pixels, mpp in images(data, name, split, most):
            for kind, change in changes.items():
                image = change(pixels[:1000, :1000], mpp).astype(np.uint8)
                try:
                    tissue, found, warnings = screened(image, mpp, "nuclei")
                except cellstrata.CellstrataError as refusal:
                    print(f"  {path.name}, {kind}: {refusal}")
                    continue
                lost = sum(each.area for each in found.values()) / max(1, tissue.area)
                rows[kind].append([lost, bool(warnings)])
                for each in warnings:
                    print(f"  {path.name}, {kind}: {each}")
    for kind, each in rows.items():
        lost, warned = np.array(each).T
        print(f"{kind}: {lost.mean():.2%} left out, {warned.sum():g} of {len(each)} with a warning")


def band(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """The fifth of an image that is nearest to a bent line across it."""
    height, width = shape
    line = np.full(shape, 255, np.uint8)
    points = np.column_stack([np.linspace(0, 1, 4), random.uniform(0.25, 0.75, 4)])
    points = points[:, :: random.choice((1, -1))] * (width, height)
    cv2.polylines(line, [points.astype(np.int32)], False, 0)
    distance = cv2.distanceTransform(line, cv2.DIST_L2, 5)
    return distance < np.quantile(distance, 0.2)


def spoiled(pixels: np.ndarray, mpp: float):
    """By its name, the whole image under each artefact."""
    image = pixels.astype(np.float32)
    yield "blue pen", 0.25 * image + 0.75 * np.array(INKS["blue"])
    yield "green pen", image * INKS["green"] / 200
    yield "black pen", 0.1 * image + 0.9 * np.array(INKS["black"])
    yield "red pen", 0.3 * image + 0.7 * np.array(INKS["red"])
    for sigma in (1, 1.5, 2, 4):
        yield f"blur of {sigma} µm", cv2.GaussianBlur(image, None, sigma / mpp)
    yield "fold of 2 layers", image * image[::-1] / 255
    yield "fold of 3 layers", image * image[::-1] * image[:, ::-1] / 255**2


def density(result, area: shapely.Geometry) -> np.ndarray:
    """The nuclei and the lymphocytes in an area, and the area."""
    objects = result.objects[lie_in(result.objects.geometry.to_numpy(), area)]
    return np.array([len(objects), (objects["class"] == "inflammatory").sum(), area.area])


def artefacts(data: Path, split: str, most: int) -> None:
    """Each image is held against its clean self on the tissue that was analysed in both."""
    random, rows = np.random.default_rng(0), defaultdict(list)
    for name in ("monuseg", "consep", "brca-m2c"):
        for _, pixels, mpp in images(data, name, split, most):
            is_marked = band(pixels.shape[:2], random)
            before, mark = cellstrata.segment(pixels, mpp=mpp, note=len), mask_outline(is_marked)
            unmarked = before.coverage - mark
            for kind, under in spoiled(pixels, mpp):
                image = np.where(is_marked[..., None], under.clip(0, 255), pixels).astype(np.uint8)
                after = cellstrata.segment(image, mpp=mpp, note=len)
                own, true = density(after, after.coverage), density(before, after.coverage)
                lost = (unmarked - after.coverage).area / unmarked.area
                rows[kind].append(
                    [*own[:2], *true[:2], lost, (mark - after.coverage).area / mark.area]
                )
    for kind, each in rows.items():
        table = np.array(each)
        nuclei, lymphocytes = table[:, :2].sum(0) / table[:, 2:4].sum(0) - 1
        within = (np.abs(table[:, 0] / table[:, 2] - 1) <= 0.05).sum()
        print(
            f"{kind}: {table[:, 5].mean():.0%} of it left out; nuclei {nuclei:+.1%} (within 5% in "
            f"{within} of {len(table)}), lymphocytes {lymphocytes:+.1%}; unmarked tissue lost "
            f"{table[:, 4].mean():.1%}, at most {table[:, 4].max():.1%}"
        )


def size(data: Path, split: str, most: int) -> None:
    random = np.random.default_rng(0)
    for name in UNSEEN_SETS:
        errors, caught = [], []
        for _, pixels, own in images(data, name, split, most):
            for mpp in np.exp(random.uniform(math.log(0.15), math.log(1.2), 3)):
                method = cv2.INTER_AREA if mpp > own else cv2.INTER_CUBIC
                with surveyed(cv2.resize(pixels, None, None, own / mpp, own / mpp, method)) as seen:
                    errors.append(math.log(seen.estimate.mpp / mpp) if seen.estimate else math.inf)
            for factor in (0.5, 2):
                warnings = screened(pixels, own * factor, "nuclei")[2]
                caught.append(any("pixel size looks" in each for each in warnings))
        print(
            f"{name}: {np.mean(np.abs(errors) <= math.log(1.4)):.0%} of {len(errors)} within a "
            f"factor of 1.4, median ratio {math.exp(np.median(errors)):.2f}; a size that is off "
            f"by two is doubted in {np.mean(caught):.0%} of {len(caught)}"
        )


def cost(data: Path, _: str, most: int) -> None:
    """The share of the processor's time that goes to the functions of the quality stage."""
    from cellstrata.pipeline import block_worker
    from cellstrata.running import segmenter
    from cellstrata.slides import tissue

    spent = defaultdict(float)

    def timed(function):
        def call(*arguments):
            began = time.thread_time()
            outcome = function(*arguments)
            spent[function.__name__] += time.thread_time() - began
            return outcome

        return call

    block_worker.find_blur, tissue.evenly_lit = timed(find_blur), timed(tissue.evenly_lit)
    segmenter.check_slide = timed(doubts.check_slide)
    # On this thread, so that its time is counted.
    finding = timed(find_artefacts)
    segmenter.find_artefacts = lambda *arguments: finding(*arguments[:3], map, arguments[4])
    tiles = cut_tiles(data, most)
    side = math.isqrt(len(tiles))
    whole = np.vstack([np.hstack(tiles[row * side :][:side]) for row in range(side)])
    cellstrata.segment(tiles[0], mpp=0.5, note=len)
    for name, inputs in ((f"{len(tiles)} tiles", tiles), (f"{len(whole)} px square", [whole])):
        spent.clear()
        began = time.process_time()
        for each in inputs:
            cellstrata.segment(each, mpp=0.5, workers=1, note=len)
        total, added = time.process_time() - began, sum(spent.values())
        parts = ", ".join(f"{key} {value:.2f} s" for key, value in spent.items())
        print(
            f"{name}: {total:.1f} s, to which quality adds {added / (total - added):.1%} ({parts})"
        )


def main() -> None:
    parts = {each.__name__: each for each in (clean, varied, artefacts, size, cost)}
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="+", choices=parts)
    arguments.add_argument("--split", choices=("validation", "test"), default="test")
    arguments.add_argument("--most", type=int, default=100, help="images of each set, or tiles")
    options = arguments.parse_args()
    for name in options.parts:
        parts[name](options.data, options.split, options.most)


if __name__ == "__main__":
    main()
