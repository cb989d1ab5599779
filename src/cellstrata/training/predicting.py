"""Run a model on an example."""

import geopandas
import numpy as np

from cellstrata.geometry import lie_in, moved
from cellstrata.models.model import Model
from cellstrata.slides.slide import open_slide
from cellstrata.slides.view import View
from cellstrata.training.examples import Example


class Scene:
    """An example's pixels, at a model's pixel size."""

    def __init__(self, example: Example, mpp: float) -> None:
        self.example = example
        with open_slide(example.pixels, example.mpp) as slide:
            view = View(slide, mpp)
            self._pixels = np.ascontiguousarray(view.read(view.box))
        self._box, self._scale, self._mpp = view.box, view.scale, view.mpp

    def found(self, model: Model) -> geopandas.GeoDataFrame:
        """The objects that are centred in the labelled area, in the example's pixels."""
        objects = model.predict(self._pixels, self._box, self._mpp).objects
        outlines = moved(objects.geometry.to_numpy(), self._scale)
        return objects.set_geometry(outlines)[lie_in(outlines, self.example.known)]
