"""Segment a slide, or a list of them in this process."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from cellstrata.arguments import AnyPath
from cellstrata.formats.names import image_key
from cellstrata.notebook import shows_progress
from cellstrata.pipeline.run import Progress
from cellstrata.results.scratch import remove_abandoned
from cellstrata.running.options import Choices, SegmentOptions
from cellstrata.running.roi import Roi
from cellstrata.running.segmenter import Wanted, start_segmenter
from cellstrata.segmentation import Segmentation
from cellstrata.slides.slide import SlideInput

type Several = list[Any] | tuple[SlideInput, ...]


@overload
def segment(
    image: SlideInput,
    out: AnyPath | None = ...,
    *,
    mpp: float | None = ...,
    roi: Roi | None = ...,
    progress: Progress | None = ...,
    note: Callable[[str], None] = ...,
    **choices: Unpack[Choices],
) -> Segmentation: ...


@overload
def segment(
    image: Several,
    out: AnyPath | None = ...,
    *,
    mpp: float | None = ...,
    roi: Roi | None = ...,
    progress: Progress | None = ...,
    note: Callable[[str], None] = ...,
    **choices: Unpack[Choices],
) -> list[Segmentation]: ...


@shows_progress
def segment(
    image: SlideInput | Several,
    out: AnyPath | None = None,
    *,
    mpp: float | None = None,
    roi: Roi | None = None,
    progress: Progress | None = None,
    note: Callable[[str], None] = warnings.warn,
    **choices: Unpack[Choices],
) -> Segmentation | list[Segmentation]:
    """Find the nuclei of a slide file or an array. A list of them gives a list of results.

    With `out`, the result is streamed to the folder `out/<the slide's stem>` and a `Result` is
    returned. The same call again resumes an interrupted run, or gives the finished
    result. Without `out`, the result is held in memory and nothing is written.

    Args:
        model: a shipped model's name, a model folder, or what `load_model` gives.
            By default `nuclei`.
        mpp: µm per pixel. An array needs it; for a file it overrides the metadata. With
            several files, it applies only to those that state none.
        roi: the region of interest: a Shapely polygon or a list of (x, y) corners in
            full-resolution pixels, a GeoJSON file, or a folder of files named after the slides.
        workers: blocks to work on at once, each on a core. By default one for each allowed
            core, as far as the free memory holds them.
        block_size: the side of a block, in the model's pixels.
        device: cpu, cuda, mps, or auto for a GPU if PyTorch sees one.
        scheduler: the address of a Dask scheduler whose workers take the blocks.
        accurate: average three views of the image (test-time augmentation).
            It takes several times as long.
        keep_artefacts: analyse what is out of focus or under pen, folds and the like too. By
            default it is left out of the analysed area.
        progress: called with the share that is done, from 0 to 1. By default a notebook
            shows a bar.
        note: called with each warning about the slide, and with a sentence on what became of an
            earlier result and its corrections.

    Examples:
        >>> result = cellstrata.segment("biopsy.svs")
        >>> counts = result.objects["class"].value_counts()
        >>> corner = cellstrata.segment(pixels, mpp=0.5, roi=[(0, 0), (100, 0), (0, 100)])
        >>> len(corner.objects) < len(result.objects)
        True
    """
    if not isinstance(image, list | tuple):
        return segment([image], out, mpp=mpp, roi=roi, progress=progress, note=note, **choices)[0]
    results: list[Segmentation] = []
    options = SegmentOptions(**choices)
    override, fallback = (mpp, None) if len(image) == 1 else (None, mpp)
    files = [Path(each) if isinstance(each, str | os.PathLike) else None for each in image]
    by_name = defaultdict[str, list[Path]](list)
    for path in filter(None, files):
        by_name[image_key(path.name)].append(path)

    def report(share: float) -> None:
        if progress:
            progress((len(results) + share) / len(image))

    with start_segmenter(options) as segmenter:
        for each, file in zip(image, files, strict=True):
            namesakes = by_name[image_key(file.name)] if file else []
            wanted = Wanted(each, override, roi, fallback, namesakes=namesakes)
            if out is None:
                results.append(segmenter.in_memory(wanted, report, note))
                results[-1].image_array = each if isinstance(each, np.ndarray) else None
                continue
            stored = segmenter.stored(wanted, Path(out), report)
            for line in (*stored.notes, *(f"{stored.folder}: {w}" for w in stored.run.warnings)):
                note(line)
            results.append(stored.result)
    if out is not None:
        remove_abandoned(Path(out))
    return results
