"""Choose the reader of a label file or folder."""

import gzip
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import shapely
from defusedxml import DefusedXmlException, ElementTree

from cellstrata.errors import CellstrataError, reading
from cellstrata.formats import label_image
from cellstrata.formats.asap import from_asap
from cellstrata.formats.coco import Coco, is_coco
from cellstrata.formats.dicom import read_dicom
from cellstrata.formats.hovernet import from_hovernet, is_hovernet, read_hovernet_mat
from cellstrata.formats.imagescope import from_imagescope
from cellstrata.formats.mask_folder import read_mask_folder
from cellstrata.formats.names import same_image
from cellstrata.formats.points_csv import read_points_csv
from cellstrata.formats.qupath import compacted, from_geojson
from cellstrata.formats.shapes import Context
from cellstrata.formats.tables import require_text_in_limit
from cellstrata.results.folder import Result, is_result
from cellstrata.segmentation import Segmentation

XML_READERS = {"ASAP_Annotations": from_asap, "Annotations": from_imagescope}


def read_labels(path: Path, context: Context | None = None) -> Segmentation:
    """The shapes as the file has them, before they are given roles."""
    if path.is_dir():
        return Result(path) if is_result(path) else read_mask_folder(path)
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        cause = "is in no known label format" if path.exists() else "does not exist"
        raise CellstrataError(
            f"{path} {cause}; give a result folder, or a file of {', '.join(READERS)}."
        )
    return reader(path, context or Context())


def read_coco(path: Path) -> Coco | None:
    """None if the file is JSON of another kind."""
    with reading(path, "JSON annotations", "export them again"):
        document = _json(path)
        return Coco(document) if is_coco(document) else None


def _read_json(path: Path, context: Context) -> Segmentation:
    with reading(path, "GeoJSON, COCO or HoVer-Net JSON", "export the annotations again"):
        document = _json(path)
        if is_coco(document):
            coco = Coco(document)
            return coco.segmentation(_image_in(coco, path, context.image_name))
        return from_hovernet(document) if is_hovernet(document) else from_geojson(document, context)


def _image_in(coco: Coco, path: Path, image_name: str | None) -> str:
    names = [
        name for name in coco.images if len(coco.images) == 1 or same_image(name, image_name or "")
    ]
    if len(names) != 1:
        raise CellstrataError(
            f"{path} labels {len(coco.images)} images; name one of them with --image."
        )
    return names[0]


def _json(path: Path) -> Any:
    if path.suffix.lower() != ".zip":
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            return json.loads(_limited(file, path.stat().st_size), object_hook=compacted)
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename.lower().endswith("json") and Path(member.filename).name[0] != "."
        ]
        if len(members) != 1:
            raise ValueError(f"it holds {len(members)} JSON files, not one")
        with archive.open(members[0]) as packed:
            return json.loads(_limited(packed, members[0].file_size), object_hook=compacted)


def _limited(file: IO[bytes] | gzip.GzipFile, stated_size: int) -> bytearray:
    require_text_in_limit(stated_size)
    text = bytearray()
    while part := file.read(2**24):  # a packed file may hold more than it says
        text += part
        require_text_in_limit(len(text))
    return text


def _read_xml(path: Path, context: Context) -> Segmentation:
    with reading(path, "ASAP or ImageScope XML", "save it again"), path.open("rb") as file:
        try:
            root = ElementTree.fromstring(_limited(file, path.stat().st_size))
        except DefusedXmlException:
            raise ValueError("it declares XML entities, which are unsafe") from None
        if root.tag not in XML_READERS:
            raise ValueError(f"it starts with <{root.tag}>")
        return XML_READERS[root.tag](root)


def read_area(path: Path, context: Context) -> shapely.Geometry:
    """The union of a file's polygons, in the slide's pixels. Points and lines are passed over."""
    labels = read_labels(path, context)
    shapes = [
        *labels.objects.geometry[labels.objects.area > 0],
        *labels.regions.geometry,
        labels.coverage,
    ]
    area = shapely.union_all(shapes)
    if not area.area:
        raise CellstrataError(f"{path} holds no polygon; draw the area as a closed shape.")
    return area


READERS: dict[str, Callable[[Path, Context], Segmentation]] = {
    **dict.fromkeys((".geojson", ".json", ".zip", ".gz"), _read_json),
    ".xml": _read_xml,
    ".mat": read_hovernet_mat,
    **dict.fromkeys((".csv", ".tsv"), read_points_csv),
    ".dcm": read_dicom,
    **dict.fromkeys(label_image.SUFFIXES, label_image.read_label_image),
}
