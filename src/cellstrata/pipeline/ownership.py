"""Give each object to exactly one block.

Two blocks see an object on their border with slightly different context, and may place its
centre on different sides. So both claim what is near the border, and the earlier claim stands.
"""

import numpy as np
import shapely

from cellstrata.geometry import Array, Box, Geometries

SEAM = 8  # pixels of the model


def inside(points: Array, box: Box) -> Array:
    return np.asarray(((points >= box[:2]) & (points < box[2:])).all(axis=1))


class Seams:
    """Remembers the objects along the borders of the blocks so far, which come row by row."""

    def __init__(self) -> None:
        self._claims: list[tuple[Box, Geometries]] = []

    def claim(self, core: Box, outlines: Geometries, points: Array) -> Array:
        """Which of a block's objects no earlier block has. `points` are their centres."""
        on_seam = np.flatnonzero(~inside(points, core.grown(-2 * SEAM)))
        reach = core.grown(3 * SEAM)
        earlier = [claimed for box, claimed in self._claims if box.touches(reach)]
        is_new = np.ones(len(outlines), bool)
        if earlier:
            is_new[on_seam[_repeats(outlines[on_seam], np.concatenate(earlier))]] = False
        self._claims.append((core, outlines[on_seam[is_new[on_seam]]]))
        return is_new

    def forget_above(self, top: int) -> None:
        """No block from here on starts above `top`."""
        self._claims = [claim for claim in self._claims if claim[0].bottom >= top - 3 * SEAM]


def _repeats(new: Geometries, old: Geometries) -> Array:
    """Indices of the new outlines that share over half of the smaller one with an old outline."""
    first, second = shapely.STRtree(old).query(new, predicate="intersects")
    shared = shapely.area(shapely.intersection(new[first], old[second]))
    smaller = np.minimum(shapely.area(new[first]), shapely.area(old[second]))
    return np.asarray(first[shared > smaller / 2])
