"""Size and shape, from the vertices of all outlines at once."""

import numpy as np
import pandas as pd
import shapely

from cellstrata.geometry import Array, Geometries, Point, Rings, rings_of
from cellstrata.measuring.hulls import hull_areas

SHAPE_MEASURES = (
    "area_um2",
    "perimeter_um",
    "major_axis_um",
    "minor_axis_um",
    "eccentricity",
    "solidity",
    "circularity",
)
CACHED_OUTLINES = 3000
"""The vertices of so many fit in a processor's cache."""
STAIR_WEIGHTS = np.array([1, 5, 10, 10, 5, 1]) / 32


def shape_measures(outlines: Geometries, pixel: Point) -> pd.DataFrame:
    """With the centroid as `x` and `y`, in pixels. A point has nothing else."""
    parts = np.array_split(outlines, 1 + len(outlines) // CACHED_OUTLINES)
    values, centre = map(
        np.concatenate, zip(*(_measured(part, pixel) for part in parts), strict=True)
    )
    table = pd.DataFrame(values, columns=[*SHAPE_MEASURES, "orientation_deg"])
    return table.assign(x=centre[:, 0], y=centre[:, 1])


def _measured(outlines: Geometries, pixel: Point) -> tuple[Array, Array]:
    rings, scale = rings_of(outlines), np.array(pixel)
    area, centre, (xx, xy, yy) = _moments(rings, len(outlines))
    xx, xy, yy = xx * scale[0] ** 2, xy * scale.prod(), yy * scale[1] ** 2
    mean, spread = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)

    smooth, smooth_area = outlines, area
    if (is_traced := _is_traced(rings, len(outlines))).any():
        smooth, smooth_area = outlines.copy(), area.copy()
        smooth[is_traced] = _smoothed(outlines[is_traced])
        smooth_area[is_traced], rings = shapely.area(smooth[is_traced]), rings_of(smooth)
    x, y = (np.diff(rings.vertices[:, axis], append=0) * scale[axis] for axis in (0, 1))
    perimeter = np.bincount(rings.owner, rings.sums(np.sqrt(x * x + y * y)), len(outlines))

    with np.errstate(all="ignore"):
        columns = (
            area * scale.prod(),
            perimeter,
            4 * np.sqrt(mean + spread),
            4 * np.sqrt((mean - spread).clip(0)),
            np.sqrt(2 * spread / (mean + spread)),
            (smooth_area / hull_areas(smooth, rings, centre)).clip(max=1),
            4 * np.pi * smooth_area * scale.prod() / perimeter**2,
            np.where(spread > 1e-6 * mean, np.degrees(np.arctan2(-2 * xy, xx - yy)) / 2, np.nan),
        )
    values = np.where(area > 0, columns, np.nan).astype(np.float32)
    centre[area == 0] = shapely.get_coordinates(shapely.centroid(outlines[area == 0]))
    return values.T, centre


def _moments(rings: Rings, count: int) -> tuple[Array, Array, Array]:
    """Areas, centroids, and the covariances xx, xy and yy, by Green's theorem."""
    # Counted from a vertex of its own, a far object keeps its digits.
    origin = np.zeros((count, 2))
    origin[rings.owner] = rings.vertices[rings.starts]
    x, y = (
        np.append(rings.vertices[:, axis] - origin[rings.owner, axis].repeat(rings.lengths), 0)
        for axis in (0, 1)
    )
    x0, x1, y0, y1 = x[:-1], x[1:], y[:-1], y[1:]
    x, y, cross = x0 + x1, y0 + y1, x0 * y1 - x1 * y0
    terms = (0.5, x / 6, y / 6, (x * x - x0 * x1) / 12, (x * y + x0 * y0 + x1 * y1) / 24)
    sums = [rings.sums(cross * term) for term in (*terms, (y * y - y0 * y1) / 12)]
    sign = np.sign(sums[0]) * np.where(rings.is_hole, -1, 1)
    area, *others = (np.bincount(rings.owner, sign * each, count).astype(float) for each in sums)
    x, y, xx, xy, yy = np.divide(others, np.where(area > 0, area, np.nan))
    return area, origin + np.column_stack([x, y]), np.array([xx - x * x, xy - x * y, yy - y * y])


def without_stairs(outlines: Geometries) -> Geometries:
    """An outline that was traced along pixel edges is up to 41% longer than the shape's own."""
    result, is_traced = outlines.copy(), _is_traced(rings_of(outlines), len(outlines))
    if is_traced.any():
        result[is_traced] = _smoothed(outlines[is_traced])
    return result


def _is_traced(rings: Rings, count: int) -> Array:
    """All of its edges are level or upright, and some are one pixel long."""
    x, y = (np.abs(np.diff(rings.vertices[:, axis], append=0)) for axis in (0, 1))
    slanted, single = (
        np.bincount(rings.owner, rings.sums(edges.astype(np.int32)), count)
        for edges in (x * y > 0, x + y == 1)
    )
    return np.asarray((slanted == 0) & (single > 0))


def _smoothed(outlines: Geometries) -> Geometries:
    dense = shapely.segmentize(shapely.remove_repeated_points(outlines), 1)
    rings = rings_of(dense)
    start, period = (each.repeat(rings.lengths) for each in (rings.starts, rings.lengths - 1))
    position = np.arange(len(start)) - start
    smoothed = sum(
        weight * rings.vertices[start + (position + shift) % period]
        for shift, weight in enumerate(STAIR_WEIGHTS, start=-2)
    )
    return np.asarray(shapely.set_coordinates(dense, smoothed))
