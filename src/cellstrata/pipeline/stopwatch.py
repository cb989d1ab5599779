"""Seconds per stage."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """A stage that runs on several threads at once gets the sum of their times."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self.stages: dict[str, float] = {}
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add({name: time.perf_counter() - start})

    def add(self, stages: dict[str, float]) -> None:
        with self._lock:
            for name, seconds in stages.items():
                self.stages[name] = self.stages.get(name, 0) + seconds

    def seconds(self) -> dict[str, float]:
        stages = {**self.stages, "total": time.perf_counter() - self._start}
        return {name: round(value, 3) for name, value in stages.items()}
