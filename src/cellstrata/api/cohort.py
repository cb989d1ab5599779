"""Segment many slides, unattended."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

from cellstrata.arguments import AnyPath
from cellstrata.errors import CellstrataError, ClusterError, bug_message
from cellstrata.formats.names import image_key
from cellstrata.formats.slide_inputs import listed_slides
from cellstrata.formats.slide_list import Listed
from cellstrata.notebook import notebook_progress
from cellstrata.processes import CrashError, Send, in_process, in_processes
from cellstrata.results.scratch import BusyError, remove_abandoned
from cellstrata.running.options import Choices, SegmentOptions
from cellstrata.running.tiles import deal_tiles
from cellstrata.wording import in_users_words

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Outcome:
    """What became of one slide in `segment_many`."""

    slide: Path
    status: Literal["done", "skipped", "failed"]
    """A slide is skipped if its result was finished earlier."""
    folder: Path | None = None
    objects: int | None = None
    unreadable_tiles: int = 0
    error: str | None = None
    notes: tuple[str, ...] = ()
    """What else happened, such as where an earlier result was set aside."""


class _Start(NamedTuple):
    number: int
    waits: bool


_Message = _Start | float | Outcome | None
"""A slide's start, its progress, and its outcome, which is None if it is put off."""


def segment_many(
    inputs: AnyPath | Iterable[AnyPath],
    out: AnyPath,
    *,
    mpp: float | None = None,
    roi: AnyPath | None = None,
    progress_of: Callable[[str], AbstractContextManager[Progress | None]] = notebook_progress,
    report: Callable[[Outcome], None] = lambda outcome: None,
    note: Callable[[str], None] = lambda line: None,
    **choices: Unpack[Choices],
) -> list[Outcome]:
    """Segment slides, folders of them and slide lists, with the options of `segment`.

    A bad slide raises nothing and does not stop the others: its outcome has the `error`. Several
    runs with the same `out` share the slides between them.

    Args:
        mpp: µm per pixel. With several slides, it applies only to those that state none.
        report: called with the outcome of each slide as it ends.
        note: called with a sentence about each file in a folder that is passed over.

    Examples:
        >>> outcomes = cellstrata.segment_many("slides", "study")
        >>> [each.slide for each in outcomes if each.status == "failed"]
        []
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    slides, passed_over = listed_slides(map(Path, given), None if roi is None else Path(roi))
    options = SegmentOptions(**choices)
    work = partial(_segment_slides, options, Path(out), slides, mpp)
    outcomes: dict[int, Outcome] = {}
    current, progress, bar = None, None, ExitStack()

    def take(message: _Message) -> None:
        nonlocal current, progress
        if isinstance(message, _Start):
            current, path = message.number, slides[message.number].path
            if message.waits:
                note(f"Another run is segmenting {path}, so this one waits for it")
            progress = bar.enter_context(progress_of(path.name))
        elif isinstance(message, float):
            if progress:
                progress(message)
        else:
            bar.close()
            if message and current is not None:
                outcomes[current] = message
                report(message)
            current = None

    # What these processes leave undone, one process takes below, and it tells what went wrong.
    if hands := deal_tiles([each.path for each in slides], options):
        alone = partial(_segment_slides, replace(options, workers=1), Path(out), slides, mpp)
        started = {}
        with in_processes([partial(alone, hand) for hand in hands]) as arrivals:
            for process, message in arrivals:
                if isinstance(message, _Start):
                    started[process] = message.number
                elif isinstance(message, Outcome):
                    outcomes[started[process]] = message
                    report(message)
    with bar:
        if len(slides) == 1:  # a crash would stop no other, so no second process is started
            work([0], take)
        while left := [number for number in range(len(slides)) if number not in outcomes]:
            try:
                with in_process(partial(work, left)) as messages:
                    for message in messages:
                        take(message)
            except CrashError as crash:
                if current is None:
                    raise CellstrataError(
                        f"The run crashed, but not because of any one slide ({crash}); run it "
                        "again to resume."
                    ) from crash
                take(_failed(slides[current], crash))
    remove_abandoned(Path(out))
    for each in passed_over:
        note(f"Passed over {each.path}. {each.passed_over}")
    return [outcomes[number] for number in range(len(slides))]


def _segment_slides(
    options: SegmentOptions,
    out: Path,
    slides: list[Listed],
    mpp: float | None,
    numbers: list[int],
    send: Send[_Message],
) -> None:
    from cellstrata.running.segmenter import Wanted, start_segmenter  # the parent needs none of it

    namesakes = defaultdict(list)
    for each in slides:
        namesakes[each.roi, image_key(each.path.name)].append(each.path)
    override, fallback = (mpp, None) if len(slides) == 1 else (None, mpp)

    with start_segmenter(options) as segmenter:

        def attempt(slide: Listed, waits: bool) -> Outcome:
            if slide.error:
                raise CellstrataError(slide.error)
            wanted = Wanted(
                slide.path,
                override if slide.mpp is None else slide.mpp,
                slide.roi,
                fallback,
                slide.columns,
                namesakes[slide.roi, image_key(slide.path.name)],
            )
            folder, run, was_finished, notes = segmenter.stored(wanted, out, send, waits)
            if fallback is not None and run.mpp_source == "file":
                notes.append(
                    f"It kept its own pixel size, so the {fallback:g} µm/px that you gave were "
                    "not used"
                )
            counts = sum(run.counts.values()), len(run.unreadable)
            return Outcome(
                slide.path,
                "skipped" if was_finished else "done",
                folder,
                *counts,
                notes=tuple(notes),
            )

        waiting, fatal = deque(_Start(number, waits=False) for number in numbers), None
        while waiting:
            send(start := waiting.popleft())
            slide, outcome = slides[start.number], None
            try:
                outcome = _failed(slide, fatal) if fatal else attempt(slide, start.waits)
            except BusyError:  # if that run is killed, this one goes on with it at the end
                waiting.append(start._replace(waits=True))
            except Exception as error:
                outcome = _failed(slide, error)
                fatal = error if isinstance(error, ClusterError) else None
            send(outcome)


def _failed(slide: Listed, error: Exception) -> Outcome:
    message = str(error)
    if isinstance(error, MemoryError):
        message = (
            f"{slide.path} needs more memory than is free; give fewer --workers or a smaller "
            "--block-size."
        )
    elif isinstance(error, CrashError):
        message = (
            f"{slide.path} crashed the process that was working on it ({error}); copy the file "
            "again, or if memory ran out give fewer --workers."
        )
    elif not isinstance(error, CellstrataError):
        message = bug_message(slide.path, error)
    return Outcome(slide.path, "failed", error=in_users_words(message))
