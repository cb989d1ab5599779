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

    @property
    def cost(self) -> int:
        return self.window.width * self.window.height


def plan_blocks(
    area: shapely.Geometry, extent: Box, size: int, margin: int, stride: int
) -> Iterator[Block]:
    """Blocks in rows of `size`. Cores shrink to `area`, and split where that skips more glass."""

    def cheapest(part: shapely.Geometry, cell: Box) -> list[Block]:
        part = _part_in(part, cell)
        if part.is_empty:
            return []
        core = Box.around(*part.bounds).within(cell)
        whole = [Block(core, Box.around(*core.grown(margin), multiple=stride).within(extent))]
        if max(core.width, core.height) <= 2 * margin or part.area > core.width * core.height / 2:
            return whole
        split = [block for half in _halves(core) for block in cheapest(part, half)]
        return min(whole, split, key=lambda blocks: sum(block.cost for block in blocks))

    for top in range(extent.top, extent.bottom, size):
        row = Box(extent.left, top, extent.right, top + size).within(extent)
        in_row = _part_in(area, row)
        for cell in () if in_row.is_empty else row.tiles(size):
            yield from cheapest(in_row, cell)


def _part_in(area: shapely.Geometry, box: Box) -> shapely.Geometry:
    return polygonal(shapely.intersection(area, shapely.box(*box)))


def _halves(box: Box) -> tuple[Box, Box]:
    if box.width >= box.height:
        middle = box.left + box.width // 2
        return box._replace(right=middle), box._replace(left=middle)
    middle = box.top + box.height // 2
    return box._replace(bottom=middle), box._replace(top=middle)
