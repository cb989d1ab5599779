"""Score a network on the held-out images, and tune its decoding there."""

from statistics import fmean

from cellstrata.geometry import Array, moved
from cellstrata.methods.strata.decode import Decoding, Network, decode
from cellstrata.metrics.matching import match
from cellstrata.slides.slide import open_slide
from cellstrata.slides.view import View
from cellstrata.training.examples import Example, Examples
from cellstrata.training.recipe import Recipe

CANDIDATES = {
    "min_score": (0.25, 0.3, 0.35, 0.4, 0.45, 0.5),
    "foreground": (0.4, 0.45, 0.5, 0.55),
    "parting_px": (1.5, 2.0, 2.5, 3.0),
}


class Validation:
    """Runs the network once on each held-out image that has whole outlines."""

    def __init__(self, network: Network, datasets: list[Examples], recipe: Recipe) -> None:
        self._images = {
            dataset.recipe.name: [_HeldOut(network, each, recipe) for each in dataset.validation]
            for dataset in datasets
            if dataset.validation and "geometry" in dataset.recipe.teaches
        }

    def panoptic_quality(self, decoding: Decoding) -> dict[str, float]:
        """Per dataset, the mean over its images."""
        return {
            name: fmean(image.panoptic_quality(decoding) for image in images)
            for name, images in self._images.items()
        }

    def best_decoding(self) -> Decoding:
        """One setting at a time, twice over. Datasets count equally; a tie changes nothing."""
        best = Decoding()
        for name, values in [*CANDIDATES.items()] * 2:
            tries = [best, *(best.model_copy(update={name: value}) for value in values)]
            best = max(
                dict.fromkeys(tries), key=lambda each: sum(self.panoptic_quality(each).values())
            )
        return best


class _HeldOut:
    def __init__(self, network: Network, example: Example, recipe: Recipe) -> None:
        self._network, self._example, self._classes = network, example, recipe.classes
        self._outputs: list[Array] = []
        with open_slide(example.pixels, example.mpp) as slide:
            self._size = slide.size
            self._view = View(slide, recipe.mpp)
            self._pixels = self._view.read(self._view.box)

    def panoptic_quality(self, decoding: Decoding) -> float:
        view = self._view
        found = decode(self._run, self._pixels, view.box, self._classes, view.mpp, decoding)
        outlines = moved(found.objects.geometry.to_numpy(), view.scale)
        return match(self._example.outlines, outlines, *self._size).panoptic_quality

    def _run(self, batch: Array) -> list[Array]:
        self._outputs = self._outputs or list(self._network(batch))
        return self._outputs
