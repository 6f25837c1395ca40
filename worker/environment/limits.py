"""The process's own resource limits."""

import contextlib
import resource


def allow_many_connections() -> None:
    """Each watch is a socket, and the usual soft limit of 1,024 files is for shells."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS reports a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
