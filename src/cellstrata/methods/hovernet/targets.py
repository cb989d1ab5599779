"""Each nuclear pixel's offset from its nucleus's centre of mass."""

import numpy as np

from cellstrata.geometry import Array


def offset_maps(ids: Array) -> Array:
    """Horizontal, then vertical. Each side of a nucleus is scaled to reach -1 or 1."""
    rows, columns = np.nonzero(ids)
    _, nucleus, area = np.unique(ids[rows, columns], return_inverse=True, return_counts=True)
    maps = np.zeros((2, *ids.shape), np.float32)
    for offsets, places in zip(maps, (columns, rows), strict=True):
        offset = places - np.floor(np.bincount(nucleus, places) / area + 0.5)[nucleus]
        side = 2 * nucleus + (offset > 0)
        reach = np.ones(2 * len(area))
        np.maximum.at(reach, side, np.abs(offset))
        offsets[rows, columns] = offset / reach[side]
    return maps
