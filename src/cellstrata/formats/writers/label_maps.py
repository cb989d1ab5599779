"""One kind of object, to be drawn as ids in any part of the slide and at any scale."""

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from cellstrata.formats.writers.job import Job
from cellstrata.geometry import Array, Box, centres, covered_pixels, moved

BOUNDS = ["left", "top", "right", "bottom"]


class LabelMaps:
    """Outlines are held packed, at about 0.4 kB each."""

    def __init__(self, job: Job, preferred: str) -> None:
        job.leave_out_layers()
        tables, packed = [], []
        for objects in job.batches:
            outlines = objects.geometry.to_numpy()
            table = pd.DataFrame(objects[["id", "kind", "class"]]).assign(
                is_point=objects.area == 0
            )
            table[BOUNDS] = shapely.bounds(outlines)
            table[["x", "y"]] = centres(outlines)
            tables.append(table)
            packed.append(pa.array(shapely.to_wkb(outlines), pa.binary()))
        table, self._packed = pd.concat(tables, ignore_index=True), packed
        self._firsts = np.cumsum([0, *map(len, packed)])
        is_preferred = (table["kind"] == preferred).to_numpy(bool)
        is_kept = is_preferred | ~is_preferred.any()
        job.lost[f"objects that are no {preferred} are left out"] += int((~is_kept).sum())
        job.lost["points are left out"] += int((is_kept & table["is_point"]).sum())
        self.objects, self._lost = table[is_kept & ~table["is_point"]], job.lost
        self._bounds = self.objects[BOUNDS].to_numpy()

    def strip(self, top: int, bottom: int, downsample: int) -> Array:
        """The objects that reach into these rows, for `draw`."""
        _, low, _, high = self._bounds.T
        return np.flatnonzero((low < bottom * downsample) & (high > top * downsample))

    def draw(self, rows: Array, box: Box, downsample: int = 1) -> Array | None:
        """None if nothing is there. Of overlapping objects, the later one wins."""
        left, _, right, _ = self._bounds[rows].T / downsample
        rows = rows[(left < box.right) & (right > box.left)]
        if not len(rows):
            return None
        ids, drawn = np.zeros(box.height * box.width, np.uint32), 0
        chosen = self.objects.iloc[rows]
        places, numbers = chosen.index.to_numpy(), chosen["id"].to_numpy()
        batch = self._firsts.searchsorted(places, "right") - 1
        for number in np.unique(batch):
            packed = self._packed[number].take(places[batch == number] - self._firsts[number])
            outlines = shapely.from_wkb(packed.to_numpy(zero_copy_only=False))
            placed = moved(outlines, 1 / downsample, np.negative(box[:2]))
            owner, pixel = covered_pixels(placed, box.width, box.height)
            ids[pixel], drawn = numbers[batch == number][owner], drawn + len(pixel)
        if downsample == 1:
            self._lost["pixels of overlaps go to one object"] += drawn - int(np.count_nonzero(ids))
        return ids.reshape(box.height, box.width)
