"""The one type that models return and annotation files load as."""

from collections.abc import Iterator, Sequence

import geopandas
import numpy as np
import pandas as pd
import shapely

from cellstrata.geometry import Array, Geometries, Point

BATCH_ROWS = 20_000

Names = Sequence[str | None] | Array


def object_table(
    geometries: Geometries | Sequence[shapely.Geometry] = (),
    classes: Names | None = None,
    scores: Array | None = None,
) -> geopandas.GeoDataFrame:
    """Nuclei, with the columns of `objects.parquet`."""
    index = pd.RangeIndex(len(geometries))
    return geopandas.GeoDataFrame(
        {
            "id": np.arange(len(index), dtype=np.int64) + 1,
            "geometry": geopandas.array.from_shapely(np.asarray(geometries, object)),
            "kind": pd.Series("nucleus", index, "string"),
            "class": pd.Series(classes, index, "string"),
            "score": pd.Series(scores, index, "float32"),
            "layer": pd.Series(None, index, "string"),
            "parent_id": pd.Series(None, index, "Int64"),
        }
    )


def region_table(
    geometries: Geometries | Sequence[shapely.Geometry] = (), classes: Names | str | None = None
) -> geopandas.GeoDataFrame:
    """Regions, with the columns of `regions.parquet`."""
    index = pd.RangeIndex(len(geometries))
    return geopandas.GeoDataFrame(
        {
            "id": np.arange(len(index), dtype=np.int64) + 1,
            "geometry": geopandas.array.from_shapely(np.array(geometries, object)),
            "class": pd.Series(classes, index, "string"),
        }
    )


class Segmentation:
    """Objects and regions, in the slide's full-resolution pixels.

    `mpp` is the size of those pixels in µm. `coverage` is the area that was analysed or
    annotated. `scan_origin` is the corner of the scanned area, from which QuPath counts.
    """

    def __init__(
        self,
        objects: geopandas.GeoDataFrame,
        regions: geopandas.GeoDataFrame | None = None,
        mpp: float | None = None,
        coverage: shapely.Geometry | None = None,
        scan_origin: Point = (0, 0),
    ) -> None:
        self.objects = objects
        self.regions = region_table() if regions is None else regions
        self.mpp = mpp
        self.coverage = coverage
        self.scan_origin = scan_origin

    def object_batches(self) -> Iterator[geopandas.GeoDataFrame]:
        """The objects in order, a bounded number at a time."""
        for start in range(0, len(self.objects), BATCH_ROWS):
            yield self.objects.iloc[start : start + BATCH_ROWS]

    def __repr__(self) -> str:
        counts = f"{len(self.objects)} objects, {len(self.regions)} regions"
        return f"Segmentation({counts}, mpp={self.mpp})"
