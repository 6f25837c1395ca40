"""Slows the signals for an owner that keeps changing, so that its cost follows time and
not churn.
"""

import dataclasses
import datetime as dt
import math
from collections.abc import Hashable

_BURST = 6
_FIRST_DELAY = 0.5


@dataclasses.dataclass(frozen=True, slots=True)
class _Use:
    at: float
    count: float


class Throttle:
    """A few uses are free. Each further one doubles the wait, up to `longest`, and each `longest`
    that passes forgives one. Times are monotonic seconds.
    """

    def __init__(self, longest: dt.timedelta) -> None:
        self._longest = longest.total_seconds()
        self._uses: dict[Hashable, _Use] = {}

    def free_at(self, subject: Hashable) -> float:
        last = self._uses.get(subject)
        if last is None or last.count < _BURST:
            return 0.0
        return last.at + min(_FIRST_DELAY * 2 ** (last.count - _BURST), self._longest)

    def use(self, subject: Hashable, now: float) -> None:
        """It counts no further than the longest wait, since a use need not wait its turn."""
        most = _BURST + math.log2(self._longest / _FIRST_DELAY) + 1
        self._uses[subject] = _Use(now, min(self._count(subject, now) + 1, most))

    def tidy(self, now: float) -> None:
        self._uses = {each: use for each, use in self._uses.items() if self._count(each, now)}

    def _count(self, subject: Hashable, now: float) -> float:
        last = self._uses.get(subject)
        return max(last.count - (now - last.at) / self._longest, 0) if last else 0
