"""Connected groups of pixels, where two neighbours are linked only if their values are near."""

import numpy as np

from cellstrata.geometry import Array


def linked_groups(
    pixels: Array, shape: tuple[int, ...], values: Array, distance: float
) -> tuple[Array, Array]:
    """Each pixel's group, and the position of each group's first pixel in `pixels`.

    `pixels` are rising flat indices into an image of `shape`. Groups are numbered in the order
    of their first pixels. Rows are joined into runs first, which leaves few links to follow.
    """
    height, width = shape
    starts_run = np.ones(len(pixels), bool)
    starts_run[1:] = (np.diff(pixels) > 1) | (abs(np.diff(values)) >= distance)
    row_starts = pixels.searchsorted(np.arange(height) * width)
    starts_run[row_starts[row_starts < len(pixels)]] = True
    run = starts_run.cumsum() - 1

    position = np.full((height + 1) * width, -1, np.int32)
    position[pixels] = np.arange(len(pixels))
    below = position[width:][pixels]
    linked = (below >= 0) & (abs(values - values[below]) < distance)
    upper, lower = run[linked], run[below[linked]]
    is_new = (np.diff(upper, prepend=-1) != 0) | (np.diff(lower, prepend=-1) != 0)

    root = lowest_connected(int(run[-1]) + 1, upper[is_new], lower[is_new])
    is_root = root == np.arange(len(root))
    return (is_root.cumsum() - 1)[root][run], np.flatnonzero(starts_run)[is_root]


def lowest_connected(count: int, first: Array, second: Array) -> Array:
    """The lowest node that each node is connected to. SciPy has this, but takes 0.4 s to import."""
    root = np.arange(count)
    while len(first):
        np.minimum.at(root, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(higher := root[root], root):
            root = higher
        apart = root[first] != root[second]
        first, second = root[first[apart]], root[second[apart]]
    return root
