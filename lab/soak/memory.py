"""A process's resident memory over time, and whether it is flat."""

import statistics
import threading
from typing import Self

import psutil

_INTERVAL = 5
_MIB = 2**20
_SHORTEST_RUN = 600
_FLAT_WITHIN = 0.03


class Gauge:
    """Samples while entered. The first third is warm-up; the last is compared with the second."""

    def __init__(self, pid: int) -> None:
        self.samples: list[float] = []
        """In MiB."""
        self._process = psutil.Process(pid)
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()

    @property
    def growth(self) -> float:
        _, second, last = self.medians(3)
        return last / second - 1

    @property
    def flat(self) -> bool | None:
        """None for a run so short that it is all warm-up."""
        if len(self.samples) * _INTERVAL < _SHORTEST_RUN:
            return None
        return self.growth <= _FLAT_WITHIN

    def medians(self, parts: int) -> list[float]:
        count = len(self.samples)
        starts = [part * count // parts for part in range(parts)]
        size = max(count // parts, 1)
        return [statistics.median(self.samples[start : start + size]) for start in starts]

    def __str__(self) -> str:
        series = " ".join(f"{each:.0f}" for each in self.medians(10))
        if self.flat is None:
            return f"{series} MiB: not judged in under {_SHORTEST_RUN // 60} minutes"
        return (
            f"{series} MiB: {'flat' if self.flat else 'GROWING'}, {self.growth:+.1%} "
            f"from the second third to the last (limit {_FLAT_WITHIN:.0%})"
        )

    def _sample(self) -> None:
        """A process that has died has no memory. The soak's report says what came of that."""
        while resident := self._process.memory_info().rss:
            self.samples.append(resident / _MIB)
            if self._ending.wait(_INTERVAL):
                return
