"""Score a network on the held-out images, and tune its decoding there."""

import itertools
from collections.abc import Sequence
from statistics import fmean

import torch

from cellstrata.geometry import Array, moved
from cellstrata.methods.strata.decode import Decoding, decode
from cellstrata.methods.strata.network import Strata
from cellstrata.metrics.matching import match
from cellstrata.slides.slide import open_slide
from cellstrata.slides.view import View
from cellstrata.training.examples import Example, Examples
from cellstrata.training.recipe import Recipe

FOREGROUNDS = (0.4, 0.45, 0.5, 0.55)
MIN_SCORES = (0.55, 0.6, 0.65, 0.7, 0.75)


class Validation:
    """Runs the network once on each held-out image that has whole outlines."""

    def __init__(self, network: Strata, datasets: list[Examples], recipe: Recipe) -> None:
        self._images = {
            dataset.recipe.name: [
                _HeldOut(network, example, recipe) for example in dataset.validation
            ]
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
        """Each dataset counts the same. With no held-out image, the defaults stand."""
        candidates = [Decoding()] + [
            Decoding(foreground=foreground, min_score=min_score)
            for foreground, min_score in itertools.product(FOREGROUNDS, MIN_SCORES)
        ]
        return max(candidates, key=lambda each: sum(self.panoptic_quality(each).values()))


class _HeldOut:
    def __init__(self, network: Strata, example: Example, recipe: Recipe) -> None:
        self._network, self._example, self._classes = network, example, recipe.classes
        self._outputs: Sequence[Array] = ()
        with open_slide(example.pixels, example.mpp) as slide:
            self._size = slide.size
            self._view = View(slide, recipe.mpp)
            self._pixels = self._view.read(self._view.box)

    def panoptic_quality(self, decoding: Decoding) -> float:
        found = decode(self._run, self._pixels, self._classes, self._view.mpp, decoding)
        outlines = moved(found.objects.geometry.to_numpy(), self._view.scale)
        return match(self._example.outlines, outlines, *self._size).panoptic_quality

    @torch.no_grad()
    def _run(self, batch: Array) -> Sequence[Array]:
        if not self._outputs:
            self._outputs = [output.numpy() for output in self._network(torch.from_numpy(batch))]
        return self._outputs
