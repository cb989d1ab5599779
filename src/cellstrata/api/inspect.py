"""Say what slides are, and what is wrong with them, without segmenting them."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cellstrata.arguments import AnyPath
from cellstrata.drawing.contact_sheet import Contact, draw_contact, save_contact_sheet
from cellstrata.errors import CellstrataError, bug_message
from cellstrata.formats.slide_inputs import listed_slides
from cellstrata.formats.slide_list import Listed
from cellstrata.geometry import Array
from cellstrata.models.model import OnnxModel
from cellstrata.quality.inspection import Inspection, inspect_survey
from cellstrata.quality.outliers import odd_traits, outliers_first, stain_density
from cellstrata.quality.survey import surveyed
from cellstrata.results.outputs import output_file, require_replaceable
from cellstrata.running.downloads import found_model
from cellstrata.slides.slide import SlideInput


class _Seen(NamedTuple):
    inspection: Inspection
    picture: Array | None = None
    density: Array = np.full(3, math.nan)


def inspect(
    inputs: SlideInput | Iterable[AnyPath],
    out: AnyPath | None = None,
    *,
    mpp: float | None = None,
    model: AnyPath | None = None,
    overwrite: bool = False,
    report: Callable[[Inspection], None] = lambda inspection: None,
    note: Callable[[str], None] = lambda line: None,
) -> list[Inspection]:
    """The format, pixel size, stain and quality of each slide. None needs a pixel size.

    A file that cannot be read stops no other, and its inspection has an `error`.

    Args:
        inputs: slides, folders of them and lists, or one array.
        out: a PNG file for a contact sheet of the slides, with the outliers first.
        mpp: µm per pixel. With several slides, it is only for those whose files state none.
        model: the model to check the stain against and to time. By default, the one that suits
            each slide's stain.
        overwrite: replace an `out` that cellstrata did not write.
        report: is told of each slide as it ends.
        note: is told of the files in a folder that are passed over.

    Examples:
        >>> slides = cellstrata.inspect("slides", "contact-sheet.png")
        >>> doubtful = {each.slide: each.warnings for each in slides if each.warnings}
    """
    given: list[Path] = []
    if not isinstance(inputs, np.ndarray):
        given = list(map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    slides, passed_over = listed_slides(given, None)
    for each in passed_over:
        note(f"Passed over {each.path}. {each.passed_over}")
    if out is not None:
        if Path(out).suffix.lower() != ".png":
            raise CellstrataError(
                f"{out} cannot hold the contact sheet, which is a PNG picture; end its name in "
                ".png."
            )
        require_replaceable(Path(out), overwrite, *given)
        sheet = Path(out).resolve()  # an earlier one may lie among the slides
        slides = [each for each in slides if each.path in given or each.path.resolve() != sheet]
    load = cache(lambda name: OnnxModel(found_model(name)))
    if name := model and os.fspath(model):
        load(name)  # a wrong name is no fault of a slide

    def look(image: SlideInput, own_mpp: float | None, fallback: float | None) -> _Seen:
        with surveyed(image, own_mpp, fallback) as survey:
            inspection, artefacts = inspect_survey(survey, name or None, load)
            if out is None:
                return _Seen(inspection)
            picture = draw_contact(survey.thumbnail, artefacts)
            return _Seen(inspection, picture, stain_density(survey))

    seen = []
    is_array = isinstance(inputs, np.ndarray)
    for one in [look(np.asarray(inputs), mpp, None)] if is_array else _each(slides, mpp, look):
        report(one.inspection)
        seen.append(one)
    if out is not None:
        with output_file(Path(out), overwrite) as draft:
            save_contact_sheet(draft, list(_contacts(seen)))
    return [one.inspection for one in seen]


def _each(
    slides: list[Listed],
    mpp: float | None,
    look: Callable[[Path, float | None, float | None], _Seen],
) -> Iterator[_Seen]:
    override, fallback = (mpp, None) if len(slides) == 1 else (None, mpp)
    for slide in slides:
        try:
            if slide.error:
                raise CellstrataError(slide.error)
            yield look(slide.path, override if slide.mpp is None else slide.mpp, fallback)
        except CellstrataError as error:
            yield _Seen(Inspection(slide.path, error=str(error)))
        except Exception as error:
            yield _Seen(Inspection(slide.path, error=bug_message(slide.path, error)))


def _contacts(seen: list[_Seen]) -> Iterator[Contact]:
    slides = [one.inspection for one in seen]
    odd = odd_traits(slides, [one.density for one in seen])
    for number in outliers_first(slides, odd):
        slide, traits = slides[number], odd[number]
        facts = (
            slide.stain,
            slide.mpp and f"{slide.mpp:.3g} µm/px",
            slide.tissue_mm2 and f"{slide.tissue_mm2:.3g} mm²",
        )
        doubts = [f"It differs from the other slides in {', '.join(traits)}."] if traits else []
        doubts += [slide.error.removeprefix(f"{slide.slide} ")] if slide.error else slide.warnings
        name = slide.slide.name if slide.slide else "array"
        yield Contact(seen[number].picture, name, ", ".join(map(str, filter(None, facts))), doubts)
