"""Tiles that cannot be decoded, and the area that they take out of a result."""

from collections.abc import Iterable

import shapely

from cellstrata.errors import CellstrataError
from cellstrata.geometry import Box, polygonal
from cellstrata.slides.slide import Slide

# A nucleus this near a missing tile may be cut by it.
RIM_UM = 15
MAX_TILES = 2_000


class Damage:
    """`slide` reads glass in place of such a tile, and notes its box at full resolution."""

    def __init__(self, slide: Slide) -> None:
        self._boxes: set[Box] = set()
        self.slide = slide.tolerant(lambda box: self.add([box]))

    @property
    def boxes(self) -> list[Box]:
        return sorted(self._boxes)

    def add(self, boxes: Iterable[Box]) -> None:
        self._boxes.update(boxes)
        if len(self._boxes) > MAX_TILES:
            raise self._refusal(f"over {MAX_TILES:,} of its tiles")

    def area(self) -> shapely.Geometry:
        rim = round(RIM_UM / self.slide.mpp)
        return shapely.union_all([shapely.box(*box.grown(rim)) for box in self.boxes])

    def cut_from(self, area: shapely.Geometry) -> shapely.Geometry:
        return polygonal(area - self.area()) if self._boxes else area

    def require_most_of(self, area: shapely.Geometry) -> None:
        lost = shapely.union_all([shapely.box(*box) for box in self.boxes])
        if self._boxes and (area & lost).area > area.area / 2:
            raise self._refusal("over half of it")

    def _refusal(self, part: str) -> CellstrataError:
        return CellstrataError(
            f"{self.slide.label} cannot be read as an image ({part} cannot be decoded); "
            "it may be truncated or damaged, so copy it again."
        )
