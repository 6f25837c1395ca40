"""The process's own resource limits."""

import contextlib
import resource

# macOS reports no hard limit, and may grant no more than this.
_OPEN_MAX = 10240


def allow_many_connections() -> None:
    """Each watch is a socket, and the usual soft limit of 256 or 1,024 files is for shells."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, max(soft, _OPEN_MAX)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
