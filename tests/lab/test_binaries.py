"""A missing program is installed once, and a broken install is never trusted."""

import concurrent.futures

import pytest

from lab.support import programs
from worker.embedded import binaries


@pytest.fixture
def installs(monkeypatch, tmp_path):
    """Replaces the download. An exception put in `failures` interrupts the next install."""

    async def install(package, prefix):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "etcd").touch()
        install.packages.append(package.name)
        if install.failures:
            raise install.failures.pop()

    install.packages, install.failures = [], []
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TOKENKEEPER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(binaries, "_install", install)
    return install


def test_a_program_on_path_is_not_installed(installs, tmp_path):
    (tmp_path / "etcd").touch(0o755)

    assert programs.find("etcd") == tmp_path / "etcd"
    assert installs.packages == []


def test_concurrent_callers_share_one_install(installs):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        (found,) = set(pool.map(programs.find, ["etcd"] * 4))

    assert found.exists()
    assert installs.packages == ["etcd"]


def test_an_interrupted_install_names_cause_and_remedy_and_is_redone(installs):
    installs.failures.append(OSError("disk full"))

    with pytest.raises(binaries.MissingBinaryError, match=r"disk full.*put etcd on PATH"):
        programs.find("etcd")

    assert programs.find("etcd").exists()
    assert installs.packages == ["etcd", "etcd"]
