"""Distances and counts between centroids."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cellstrata.geometry import Array
from cellstrata.workers import allowed_cores


def neighbour_measures(
    places: Array, classes: pd.Categorical, radii: Sequence[float]
) -> pd.DataFrame:
    """`places` are in µm. An object is not its own neighbour."""
    cores, tree = allowed_cores(), _tree(places)
    # In the tree's order, one query leaves the next one's nodes in the cache.
    ordered, back = places[tree.indices], np.argsort(tree.indices)
    nearest = tree.query(ordered, [2], workers=cores)[0][back, 0]
    columns = {"nearest_um": np.where(np.isinf(nearest), np.nan, nearest)}
    for code, name in enumerate(classes.categories):
        is_of_class = classes.codes == code
        others = _tree(places[is_of_class])
        for radius in radii:
            counts = others.query_ball_point(ordered, radius, workers=cores, return_length=True)
            columns[f"within_{radius:g}um_{name}"] = counts[back] - is_of_class
    return pd.DataFrame(columns, dtype=np.float32)


def _tree(places: Array) -> KDTree:
    return KDTree(places, leafsize=32, balanced_tree=False)
