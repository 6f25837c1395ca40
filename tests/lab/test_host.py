"""A host that cannot run machines is told why, before anything is built or started."""

import os
import platform

import pytest

from lab.machines import host


@pytest.mark.parametrize(
    ("release", "user", "why"),
    [
        ("5.10.0-35-amd64", 0, "Linux 5.14 or later"),
        ("6.1-rc2", 1000, "only root"),
        ("6.1.0", 0, "apt-get install iproute2 mount util-linux"),
    ],
)
def test_an_unfit_host_is_told_why(monkeypatch, tmp_path, release, user, why):
    monkeypatch.setattr(platform, "release", lambda: release)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(host.UnfitError, match=why):
        host.check()
