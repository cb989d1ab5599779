"""Cut the area to analyse into blocks. This is geometry only.

The contract: the cores do not overlap, together they cover the area, and each window holds its
core with a margin, starts on the network's stride, and ends no later than the slide does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import shapely

from cellstrata.geometry import Box, polygonal


class Block(NamedTuple):
    core: Box
    window: Box


def plan_blocks(
    area: shapely.Geometry, extent: Box, size: int, margin: int, stride: int
) -> Iterator[Block]:
    """Blocks row by row. A core shrinks to the part of `area` in it, which skips most glass."""
    for top in range(extent.top, extent.bottom, size):
        row = Box(extent.left, top, extent.right, top + size).within(extent)
        in_row = _part_in(area, row)
        for cell in () if in_row.is_empty else row.tiles(size):
            in_cell = _part_in(in_row, cell)
            if not in_cell.is_empty:
                core = Box.around(*in_cell.bounds).within(cell)
                window = Box.around(*core.grown(margin), multiple=stride)
                yield Block(core, window.within(extent))


def _part_in(area: shapely.Geometry, box: Box) -> shapely.Geometry:
    return polygonal(shapely.intersection(area, shapely.box(*box)))
