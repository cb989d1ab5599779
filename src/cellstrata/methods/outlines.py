"""Smooth, sub-pixel outlines of every labelled patch at once."""

import cv2
import numpy as np
import shapely

from cellstrata.geometry import Array, Geometries, Point, ranges, repaired

# The way out of a patch, as x + iy, when its rim is followed east, south, west and north.
OUTWARD = np.array([-1j, 1, 1j, -1])
# The negative taps undo the shrinking that plain averaging causes.
TAPS = np.array([-1, 1, 6, 8, 6, 1, -1]) / 20
REACH = len(TAPS) // 2


def smooth_outlines(
    labels: Array, first_pixels: Array, level: Array, origin: Point = (0, 0)
) -> Geometries:
    """The outer ring of each patch, given the flat index of its first pixel.

    A ring crosses between two pixels where `level` passes zero, and halfway between two
    patches that touch. Holes are filled.
    """
    width = labels.shape[1] + 2
    rows, columns = np.divmod(first_pixels, labels.shape[1])
    strides = np.array([1, width, -1, -width])
    ring, inside, heading = _walk(
        np.pad(labels, 1).ravel(), (rows + 1) * width + columns + 1, strides
    )

    levels = np.pad(level, 1, mode="edge").ravel()
    near, far = levels[inside], levels[inside + strides[heading - 1]]
    share = np.divide(near, near - far, out=np.full_like(near, 0.5), where=far <= 0)
    row, column = np.divmod(inside, width)
    points = column + 1j * row - (0.5 + 0.5j) + OUTWARD[heading] * share

    lengths = np.bincount(ring, minlength=len(first_pixels))
    # Each ring gets the points that come before its start and after its end.
    index, ring = ranges(np.full(len(lengths), -REACH), lengths + REACH)
    length = lengths[ring]
    points = points[(lengths.cumsum() - lengths)[ring] + index % length]
    # Half of the vertices are enough once they are smoothed, except on the tiniest rings.
    kept = np.flatnonzero((index >= 0) & (index < length) & ((index & 1 == 0) | (length < 12)))
    smoothed = sum(tap * points[kept + shift] for shift, tap in enumerate(TAPS, start=-REACH))
    smoothed = (
        np.clip(np.column_stack([smoothed.real, smoothed.imag]), 0, labels.shape[::-1]) + origin
    )
    return _polygons(smoothed, np.bincount(ring[kept], minlength=len(first_pixels)))


def _polygons(vertices: Array, counts: Array) -> Geometries:
    """From open rings, one after another. It makes no ring objects, as `linearrings` would."""
    ends = counts.cumsum()
    closed = np.insert(vertices, ends, vertices[ends - counts], axis=0)
    offsets = np.append(0, (counts + 1).cumsum()), np.arange(len(counts) + 1)
    return np.asarray(shapely.from_ragged_array(shapely.GeometryType.POLYGON, closed, offsets))


def _walk(labels: Array, starts: Array, strides: Array) -> tuple[Array, Array, Array]:
    """Follow all rims clockwise in step. Gives ring, pixel and heading of each pixel edge."""
    ring, pixel, heading = np.arange(len(starts)), starts, np.zeros(len(starts), np.int8)
    visited = [(ring, pixel, heading)]
    while len(ring):
        ahead = pixel + strides[heading]
        ahead_left = ahead + strides[heading - 1]
        own = labels[pixel]
        goes_on = labels[ahead] == own
        turns_left = goes_on & (labels[ahead_left] == own)
        pixel = np.where(turns_left, ahead_left, np.where(goes_on, ahead, pixel))
        heading = (heading - turns_left + ~goes_on) % 4
        still_open = (pixel != starts[ring]) | (heading != 0)
        ring, pixel, heading = ring[still_open], pixel[still_open], heading[still_open]
        visited.append((ring, pixel, heading))
    rings, pixels, headings = map(np.concatenate, zip(*visited, strict=True))
    order = rings.argsort(kind="stable")
    return rings[order], pixels[order], headings[order]


def main_patches(levels: Array) -> Array:
    """Of each picture in a stack, the mask of the largest patch that is over zero."""
    masks = np.zeros(levels.shape, bool)
    for mask, level in zip(masks, levels, strict=True):
        count, labels, stats, _ = cv2.connectedComponentsWithStats(
            (level > 0).view(np.uint8), connectivity=4
        )
        if count > 1:
            mask[:] = labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    return masks


def stack_outlines(levels: Array, boxes: Array) -> Geometries:
    """The outline of each picture's main patch, with the picture stretched over its box.

    It is empty where nothing is over zero.
    """
    count, height, width = levels.shape
    masks = main_patches(levels)
    found = np.flatnonzero(masks.any(axis=(1, 2)))
    outlines = np.full(count, shapely.Polygon(), object)
    if not len(found):
        return outlines
    # One tall picture is traced at once. A row between the pictures keeps their patches apart.
    gap = ((0, 0), (0, 1), (0, 0))
    labels, tall = (np.pad(each, gap).reshape(-1, width) for each in (masks, levels))
    firsts = found * (height + 1) * width + masks[found].reshape(len(found), -1).argmax(axis=1)
    traced = smooth_outlines(labels.view(np.uint8), firsts, tall)
    owner = np.repeat(found, shapely.get_num_coordinates(traced))

    def placed(points: Array) -> Array:
        points[:, 1] -= owner * (height + 1)
        shares = (points / (width, height)).clip(0, 1)
        return np.asarray(boxes[owner, :2] + shares * (boxes[owner, 2:] - boxes[owner, :2]))

    outlines[found] = repaired(shapely.transform(traced, placed))
    return outlines
