"""Seconds per stage."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """A stage that runs on several threads at once gets the sum of their times."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start

    def seconds(self) -> dict[str, float]:
        stages = {**self._seconds, "total": time.perf_counter() - self._start}
        return {name: round(value, 3) for name, value in stages.items()}
