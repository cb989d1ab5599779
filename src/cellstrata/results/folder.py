"""A result folder appears whole, and never in the place of another slide's."""

import glob
import itertools
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import geopandas
import pandas as pd
import shapely

from cellstrata.errors import CellstrataError, reading
from cellstrata.files import flush_to_disk, replacing
from cellstrata.geometry import polygonal
from cellstrata.results.corrected import corrected_objects, corrected_regions
from cellstrata.results.corrections import CORRECTIONS_FILE, Corrections, State
from cellstrata.results.geoparquet import joined, read_tables, require_whole
from cellstrata.results.run_record import RUN_FILE, RunRecord, read_run
from cellstrata.segmentation import Segmentation, measure_names, object_table, region_table

OBJECTS_FILE = "objects.parquet"
REGIONS_FILE = "regions.parquet"
COVERAGE_FILE = "coverage.parquet"
MEASURES_FILE = "measures.parquet"
OVERVIEW_FILE = "overview.png"
# The record of a result whose files are being replaced. Such a folder does not pass for a result.
WITHDRAWN_FILE = ".withdrawn.json"
OWN_FILES = (
    RUN_FILE,
    OBJECTS_FILE,
    REGIONS_FILE,
    COVERAGE_FILE,
    MEASURES_FILE,
    OVERVIEW_FILE,
    CORRECTIONS_FILE,
)


class Result(Segmentation):
    """A segmentation in a result folder. Its objects are read when they are first used."""

    def __init__(self, folder: Path, corrected: bool = True) -> None:
        self.folder = folder.absolute()
        self.run = read_run(folder)
        self.mpp = self.run.mpp
        self.scan_origin = self.run.slide.scan_origin
        self.size = self.run.slide.width, self.run.slide.height
        source = self.run.slide.source
        self.image_path = None if source.startswith("sha256:") else Path(source)
        self.image_name = self.image_path.name if self.image_path else None
        self.aspect, self.model = self.run.mpp_xy[0] / self.run.mpp_xy[1], self.run.model.name
        self.regions = joined(read_tables(folder / REGIONS_FILE), region_table())
        # Without layers, the regions are the analysed area.
        has_layers = (folder / COVERAGE_FILE).exists()
        area = (
            joined(read_tables(folder / COVERAGE_FILE), region_table())
            if has_layers
            else self.regions
        )
        self.coverage = shapely.MultiPolygon(list(shapely.get_parts(area.geometry)))
        self._edits = Corrections(folder).state() if corrected else State.blank()
        self._has_measures = corrected
        self.checked = self._edits.area("checked")
        """The boxes that the user marked as fully checked."""
        if self.is_corrected:
            self.regions = corrected_regions(self.regions, self._edits.rows["regions"])
            added = (
                [] if self.run.covers_all_tissue else [self._edits.area("segmented"), self.checked]
            )
            self.coverage = polygonal(shapely.union_all([self.coverage, *added]))

    @property
    def is_corrected(self) -> bool:
        return self._edits.revision > 0

    def require_unreplaced(self) -> None:
        if read_run(self.folder) != self.run:
            raise CellstrataError(f"{self.folder} was replaced by a later run; open it again.")

    @cached_property
    def objects(self) -> geopandas.GeoDataFrame:
        return joined(self.object_batches(), object_table())

    def object_batches(self) -> Iterator[geopandas.GeoDataFrame]:
        """With their measures, once those are saved."""
        if not self.is_as_stored:
            return super().object_batches()
        self.require_unreplaced()
        tables, path = read_tables(self.folder / OBJECTS_FILE), self.folder / MEASURES_FILE
        if self.is_corrected:
            tables = corrected_objects(tables, self._edits.rows["objects"], self.regions)
        if not self._has_measures or not path.exists():
            return tables
        with reading(path, "a table", "delete it, and measure again"), path.open("rb") as file:
            measures = pd.read_parquet(file).set_index("id")
        # A join would index all of the measures anew for each table.
        return (table.join(measures.reindex(table["id"]).set_axis(table.index)) for table in tables)

    @property
    def is_as_stored(self) -> bool:
        """Once the objects are read, the caller may have changed them."""
        return "objects" not in vars(self)

    def save_measures(self, objects: pd.DataFrame) -> None:
        """Those of objects that may have been changed are not the stored objects' measures."""
        if self.is_as_stored and self._edits.revision == Corrections(self.folder).state().revision:
            with replacing(self.folder / MEASURES_FILE) as partial, partial.open("wb") as file:
                table = objects[["id", *measure_names(objects)]]
                table.to_parquet(file, index=False, use_dictionary=False)

    def __repr__(self) -> str:
        return f"Result({sum(self.run.counts.values())} objects in {self.folder})"


def is_result(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file() or (folder / OBJECTS_FILE).is_file()


def require_outside_results(path: Path) -> None:
    if path.name in OWN_FILES and (path.name == RUN_FILE or is_result(path.parent)):
        raise CellstrataError(f"{path} is the name of a result's own file; choose another.")


@contextmanager
def draft_folder(out: Path) -> Iterator[Path]:
    """A hidden folder to write a result in. What is not published is removed."""
    draft = out / f".partial-{uuid.uuid4().hex[:12]}"
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def publish(draft: Path, out: Path, stem: str) -> Path:
    """Name the draft `out/stem`, or `stem-2` and so on where that is taken.

    It replaces an earlier result of the same slide, unless that has been corrected, and leaves
    that folder's other files.
    """
    source, files = read_run(draft).slide.source, list(draft.iterdir())
    for path in files:
        flush_to_disk(path)
    for number in itertools.count(1):
        folder = out / (stem if number == 1 else f"{stem}-{number}")
        earlier = _run_of(folder) or _run_of(folder, WITHDRAWN_FILE)
        if earlier and earlier.slide.source == source and _withdraw(folder):
            for name in (COVERAGE_FILE, MEASURES_FILE):
                (folder / name).unlink(missing_ok=True)
            for path in sorted(files, key=lambda each: each.name == RUN_FILE):
                path.replace(folder / path.name)
            (folder / WITHDRAWN_FILE).unlink()
            break
        try:
            if not folder.is_file():
                draft.rename(folder)  # fails on a folder that holds anything
                break
        except OSError:
            if not folder.exists():
                raise
    return folder


def _withdraw(folder: Path) -> bool:
    """Unless it has been corrected. Once it is withdrawn, no edit can begin."""
    record, withdrawn, corrections = folder / RUN_FILE, folder / WITHDRAWN_FILE, Corrections(folder)
    if record.exists() and not corrections.exist():
        record.replace(withdrawn)
    if not corrections.exist():
        return True
    if not record.exists():  # an edit came in between
        withdrawn.replace(record)
    return False


def result_of(slide: Path, out: Path) -> Path | None:
    """The first result of this slide in `out`."""
    slide = slide.resolve()
    named = _named(out, slide.name if slide.is_dir() else slide.stem)
    return next((folder for folder, run in named if run.slide.source == str(slide)), None)


def finished_result(out: Path, stem: str, fingerprint: str) -> Result | None:
    for folder, run in _named(out, stem):
        if run.fingerprint == fingerprint and (folder / OVERVIEW_FILE).exists():
            with suppress(CellstrataError):  # one that has lost a table is made again
                require_whole(folder / OBJECTS_FILE)
                return Result(folder)
    return None


def _named(out: Path, stem: str) -> Iterator[tuple[Path, RunRecord]]:
    for folder in sorted(out.glob(f"{glob.escape(stem)}*")):
        if run := _run_of(folder):
            yield folder, run


def _run_of(folder: Path, name: str = RUN_FILE) -> RunRecord | None:
    try:
        return read_run(folder, name)
    except CellstrataError:
        return None
