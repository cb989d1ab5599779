"""What the page lists: the slide, the legend, and what is selected."""

import math
from typing import Any

import numpy as np
import pandas as pd
import shapely

from cellstrata.drawing.palette import class_colour
from cellstrata.errors import CellstrataError
from cellstrata.geometry import Box, Point, lie_in
from cellstrata.measuring.shapes import shape_measures
from cellstrata.measuring.stain import STAIN_MPP, haematoxylin
from cellstrata.segmentation import NO_LAYERS, UNCLASSIFIED, layers_under, only_layers
from cellstrata.slides.view import View
from cellstrata.viewer.session import Session, Snapshot

MAX_SELECTED = 20_000
PICK_UM = 1.5
TITLES = {
    "area_um2": "Area, µm²",
    "perimeter_um": "Perimeter, µm",
    "major_axis_um": "Major axis, µm",
    "minor_axis_um": "Minor axis, µm",
    "eccentricity": "Eccentricity",
    "solidity": "Solidity",
    "circularity": "Circularity",
}


def slide_facts(session: Session) -> dict[str, Any]:
    """They need no objects, so that the first picture does not wait for those."""
    slide = session.slide
    return {"bounds": list(slide.source.scanned), "mpp": slide.mpp_xy[0]}


def legend(session: Session) -> dict[str, Any]:
    state, objects, regions, _ = session.snapshot()
    run = session.result.run if session.result else None
    listed = list(run.counts) if run else session.model.card.class_names
    counts = dict.fromkeys(listed, 0) | {k: n for k, n in objects.counts().items() if n}
    layers = only_layers(regions)
    areas = (layers.area * (session.slide.mpp / 1000) ** 2).groupby(layers["class"]).sum().to_dict()
    areas = dict.fromkeys(run.model.layers if run else (), 0) | areas
    return {
        "revision": state.revision,
        "canRedo": state.can_redo,
        "folder": session.result and str(session.result.folder),
        "classes": [{"name": k, "amount": n, "colour": class_colour(k)} for k, n in counts.items()],
        "layers": [{"name": k, "amount": n, "colour": class_colour(k)} for k, n in areas.items()],
        "checked": {id_: row.geometry.bounds for id_, row in state.rows["checked"].items() if row},
    }


def picked(session: Session, point: Point, hidden: list[str]) -> dict[str, Any]:
    """The smallest object at the point, or else the region."""
    snapshot, place, slide = session.latest(), shapely.Point(point), session.slide
    reach = PICK_UM / slide.mpp
    objects = _shown(
        snapshot.objects.near(Box.around(*point, *point).grown(math.ceil(reach))), hidden
    )
    objects = objects.assign(distance=objects.distance(place), size=objects.area)
    objects = objects[objects["distance"] <= reach].sort_values(["distance", "size"])[:1]
    if len(objects):
        outlines, row = objects.geometry.to_numpy(), objects.iloc[0]
        shape = shape_measures(outlines, slide.mpp_xy).iloc[0]
        facts = {"Class": row["class"], "Layer": layers_under(objects, snapshot.regions)[0]}
        facts |= {title: shape[name] for name, title in TITLES.items()}
        facts["Haematoxylin"] = haematoxylin(View(slide, STAIN_MPP), outlines)[0, 0]
        return _selection("objects", row["kind"], row["id"], facts | {"Score": row["score"]})
    regions = _shown(snapshot.regions, [*hidden, *NO_LAYERS])
    regions = regions[regions.intersects(place)]
    if not len(regions):
        return {"table": "objects", "ids": []}
    row = regions.iloc[0]
    facts = {"Class": row["class"], "Area, mm²": row.geometry.area * (slide.mpp / 1000) ** 2}
    # As it was drawn, without what other regions cut from it.
    whole = region_as_drawn(session, snapshot, row["id"])
    parts = [
        [shapely.get_coordinates(ring)[:-1].tolist() for ring in shapely.get_rings(part)]
        for part in shapely.get_parts(whole)
    ]
    return _selection("regions", "region", row["id"], facts) | {"parts": parts}


def region_as_drawn(session: Session, snapshot: Snapshot, id_: int) -> shapely.Geometry:
    changes, own = snapshot.state.rows["regions"], session.own_regions
    if row := changes.get(id_):
        return row.geometry
    if id_ in changes or id_ not in own["id"].to_numpy():
        raise CellstrataError("That region was removed meanwhile.")
    return own.geometry[own["id"] == id_].iloc[0]


def lassoed(session: Session, area: shapely.Geometry, hidden: list[str]) -> dict[str, Any]:
    index, box = session.latest().objects, Box.around(*area.bounds)
    if shapely.intersects_xy(area, index.places(box)[0]).sum() > MAX_SELECTED:
        raise CellstrataError(f"That is over {MAX_SELECTED:,} objects; draw a smaller lasso.")
    objects = _shown(index.near(box), hidden)
    objects = objects[lie_in(objects.geometry.to_numpy(), area)]
    counts = objects["class"].fillna(UNCLASSIFIED).value_counts()
    facts = [(name, f"{count:,}") for name, count in counts.items()]
    title = f"{len(objects):,} selected"
    return {"table": "objects", "ids": objects["id"].tolist(), "title": title, "facts": facts}


def _shown(table: Any, hidden: list[str]) -> Any:
    return table[~table["class"].fillna(UNCLASSIFIED).isin(hidden)]


def _selection(table: str, kind: str, id_: int, facts: dict[str, Any]) -> dict[str, Any]:
    listed = [
        (
            title,
            value
            if isinstance(value, str)
            else np.format_float_positional(value, 3, False, False, "-"),
        )
        for title, value in facts.items()
        if not pd.isna(value)
    ]
    return {
        "table": table,
        "ids": [int(id_)],
        "title": f"{kind.capitalize()} {id_}",
        "facts": listed,
    }
