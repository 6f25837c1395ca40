"""An API server's time, estimated from the Date header of its responses."""

import datetime as dt
import email.utils

_RESOLUTION = dt.timedelta(seconds=1)


def local() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


class Clock:
    """Each response bounds the offset. It moves only when a bound demands it.

    So clocks that agree have an offset of exactly zero, despite the header's whole seconds.
    """

    def __init__(self) -> None:
        self.offset = dt.timedelta(0)

    def now(self) -> dt.datetime:
        return local() + self.offset

    def observe(self, header: str | None, *, sent: dt.datetime, received: dt.datetime) -> None:
        try:
            date = email.utils.parsedate_to_datetime(header or "").replace(tzinfo=dt.UTC)
        except (ValueError, OverflowError):
            return
        if 2000 <= date.year < 3000:
            self.offset = min(max(self.offset, date - received), date + _RESOLUTION - sent)
