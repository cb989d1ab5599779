"""Points in a CSV file with the columns x, y and class, in pixels."""

from pathlib import Path

import pandas as pd
import shapely

from cellstrata.errors import reading
from cellstrata.segmentation import Segmentation, object_table


def read_points_csv(path: Path) -> Segmentation:
    with reading(path, "a table of points", "it needs the comma-separated columns x, y and class"):
        table = pd.read_csv(path, usecols=["x", "y", "class"], dtype={"class": "string"})
        points = shapely.points(table[["x", "y"]].to_numpy(float))
    return Segmentation(object_table(points, table["class"].to_numpy()))
