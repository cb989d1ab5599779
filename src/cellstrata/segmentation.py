"""The one type that models return and annotation files load as."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import geopandas
import numpy as np
import pandas as pd
import shapely

from cellstrata.geometry import Array, Geometries, Point

Names = Sequence[str | None] | Array


def object_table(
    geometries: Geometries,
    classes: Names | None = None,
    scores: Array | None = None,
    first_id: int = 1,
) -> geopandas.GeoDataFrame:
    """Nuclei, with the columns of `objects.parquet`."""
    index = pd.RangeIndex(len(geometries))
    return geopandas.GeoDataFrame(
        {
            "id": np.arange(len(index), dtype=np.int64) + first_id,
            "geometry": geopandas.array.from_shapely(geometries),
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


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """Objects and regions, in the slide's full-resolution pixels."""

    objects: geopandas.GeoDataFrame
    regions: geopandas.GeoDataFrame = field(default_factory=region_table)
    mpp: float | None = None
    """Micrometres per pixel, where it is known."""
    coverage: shapely.Geometry | None = None
    """The area that was analysed or annotated; None stands for the whole image."""
    scan_origin: Point = (0.0, 0.0)
    """The corner of the scanned area, from which QuPath counts. Not (0, 0) for MIRAX."""

    def __repr__(self) -> str:
        counts = f"{len(self.objects)} objects, {len(self.regions)} regions"
        return f"Segmentation({counts}, mpp={self.mpp})"
