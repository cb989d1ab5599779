"""What a slide is, and what is wrong with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import shapely

from cellstrata.models.model import Model
from cellstrata.quality.artefacts import find_artefacts
from cellstrata.quality.doubts import (
    artefact_doubts,
    artefact_shares,
    confirmed_doubts,
    suited_model,
)
from cellstrata.quality.focus import sample_blur
from cellstrata.quality.survey import Survey, size_advice
from cellstrata.quality.timing import expected_seconds
from cellstrata.slides.reasons import DARK_FRAME, OUT_OF_FOCUS, Artefacts, with_blur, without
from cellstrata.slides.slide import mpp_option
from cellstrata.slides.sources.choice import format_name


@dataclass(frozen=True)
class Inspection:
    """What is not known is None. Without a pixel size, areas and times rest on the estimate."""

    slide: Path | None
    """None for an array."""
    format: str | None = None
    width: int | None = None
    height: int | None = None
    levels: list[float] = field(default_factory=list)
    """The downsample of each."""
    mpp: float | None = None
    mpp_source: Literal["file", "user"] | None = None
    estimated_mpp: float | None = None
    """From the pixels alone."""
    stain: str | None = None
    tissue_mm2: float | None = None
    """The artefacts included."""
    usable_share: float | None = None
    artefact_shares: dict[str, float] = field(default_factory=dict)
    """Of the tissue, by reason. What is out of focus is judged from a sample of fields."""
    model: str | None = None
    expected_seconds: float | None = None
    """For `segment` with that model, on this machine's processor."""
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the file cannot be read."""


def inspect_survey(
    survey: Survey, model: str | None, load: Callable[[str], Model]
) -> tuple[Inspection, Artefacts]:
    """Without a `model`, it takes the one that suits the stain."""
    slide, found, (tissue, frame) = survey.slide.tolerant(), survey.estimate, survey.tissue
    model = model or suited_model(found.stain if found else None)
    loaded, has_scale = load(model), survey.has_mpp or found is not None
    artefacts: Artefacts = {}
    areas, sound_area, seconds = {}, tissue.area, None
    if has_scale:
        is_smear = "cell" in loaded.card.classes_by_role
        artefacts = find_artefacts(survey.thumbnail, tissue, is_smear, frame=frame)
        clear = without(tissue, artefacts)
        blurred, share = sample_blur(slide, clear)
        areas = {OUT_OF_FOCUS: share * clear.area} | {r: a.area for r, a in artefacts.items()}
        artefacts, sound_area = with_blur(artefacts, blurred), (1 - share) * clear.area
        seconds = round(expected_seconds(slide, clear, loaded), 1)
    shares = artefact_shares(areas, sound_area)
    inspection = Inspection(
        slide.path,
        format_name(slide.path) if slide.path else "array",
        *slide.size,
        levels=[round(level.downsample, 3) for level in slide.source.levels],
        mpp=slide.mpp if survey.has_mpp else None,
        mpp_source=slide.mpp_source if survey.has_mpp else None,
        estimated_mpp=_rounded(found.mpp) if found else None,
        stain=found.stain if found else None,
        tissue_mm2=_rounded(tissue.area * (slide.mpp / 1000) ** 2) if has_scale else None,
        usable_share=round(1 - sum(shares.values()), 3) if has_scale and tissue else None,
        artefact_shares={reason: _rounded(share) for reason, share in shares.items()},
        model=model,
        expected_seconds=seconds,
        warnings=[
            *_lack_of_size(survey),
            *confirmed_doubts(slide, tissue, found, loaded.card.name, survey.has_mpp),
            *artefact_doubts(areas, sound_area, are_kept=False),
            *_emptiness(tissue),
        ],
    )
    return inspection, {**artefacts, **({DARK_FRAME: frame} if frame else {})}


def _lack_of_size(survey: Survey) -> list[str]:
    if survey.has_mpp:
        return []
    advice = size_advice(survey) or f"Give it with {mpp_option()}."
    return [f"It states no usable pixel size. {advice}"]


def _emptiness(tissue: shapely.Geometry) -> list[str]:
    return [] if tissue else ["No tissue was found; check that the scan is not blank."]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
