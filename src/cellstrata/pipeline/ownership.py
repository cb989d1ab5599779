"""Give each object to exactly one block.

Two blocks see an object on their border with slightly different context, and may place its
centre on different sides. So both claim what is near the border, and the earlier claim stands.
"""

import geopandas
import numpy as np
import shapely

from cellstrata.geometry import Array, Box, Geometries, shared_areas

SEAM = 8  # pixels of the model


def leaders(objects: geopandas.GeoDataFrame) -> Array:
    """For each row, the row whose place decides its block: the first nucleus of its cell."""
    family = objects["parent_id"].fillna(objects["id"]).to_numpy(np.int64)
    order = objects["parent_id"].isna().to_numpy().argsort(kind="stable")
    families, first = np.unique(family[order], return_index=True)
    return np.asarray(order[first][families.searchsorted(family)])


class Seams:
    """Remembers the objects along the borders of the blocks so far, which come row by row."""

    def __init__(self, may_overlap: bool = False) -> None:
        self._may_overlap = may_overlap
        self._claims: list[tuple[Box, Geometries]] = []

    def claim(self, core: Box, outlines: Geometries, points: Array) -> Array:
        """Which of a block's objects no earlier block has. `points` are their centres."""
        on_seam = np.flatnonzero(~core.grown(-2 * SEAM).holds(points))
        reach = core.grown(3 * SEAM)
        earlier = [claimed for box, claimed in self._claims if box.touches(reach)]
        is_new = np.ones(len(outlines), bool)
        if earlier:
            is_new[on_seam[self._repeats(outlines[on_seam], np.concatenate(earlier))]] = False
        self._claims.append((core, outlines[on_seam[is_new[on_seam]]]))
        return is_new

    def forget_above(self, top: int) -> None:
        """No block from here on starts above `top`."""
        self._claims = [claim for claim in self._claims if claim[0].bottom >= top - 3 * SEAM]

    def _repeats(self, new: Geometries, old: Geometries) -> Array:
        """Indices of the new outlines that are an old one over again."""
        first, second = shapely.STRtree(old).query(new, predicate="intersects")
        shared = shared_areas(new[first], old[second])
        return np.asarray(
            first[shared.iou > 0.75 if self._may_overlap else shared.of_smaller > 0.5]
        )
