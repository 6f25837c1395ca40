"""The image itself, built and run by buildah, which needs root but no engine and no registry."""

import os
import shutil
import ssl
import subprocess

import pytest

from tests.deploy import chart

# What python:3.11-slim has. Debian's marker would stop pip, and that image has none.
_BASE = (
    "--variant=essential",
    "--include=python3,python3-pip,python3-venv,python-is-python3,ca-certificates",
    '--customize-hook=rm "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
    "bookworm",
)
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


class BuiltImage:
    """All of buildah's storage is under `directory`."""

    def __init__(self, directory):
        if os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "mmdebstrap"))):
            pytest.fail("This needs root, and Debian's buildah and mmdebstrap.", pytrace=False)
        storage = (f"--root={directory}/storage", f"--runroot={directory}/run")
        self._buildah = [shutil.which("buildah"), *storage, "--storage-driver=vfs"]
        subprocess.run(["mmdebstrap", "--quiet", *_BASE, directory / "base.tar"], check=True)
        base = self.buildah("from", "scratch")
        self.buildah("add", "--quiet", base, directory / "base.tar", "/")
        self.buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", base)
        self.buildah("commit", "--quiet", "--rm", base, "base")
        self.buildah(
            *("build", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"),
            f"--volume={ssl.get_default_verify_paths().cafile}:{_AUTHORITIES}:ro",
            *(f"--file={chart.ROOT}/deploy/Dockerfile", "--tag=tokenkeeper", chart.ROOT),
        )
        self._container = self.buildah("from", "--pull-never", "localhost/tokenkeeper")

    def buildah(self, *arguments):
        result = subprocess.run([*self._buildah, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def run(self, *command):
        return self.buildah("run", "--isolation=chroot", self._container, "--", *command)

    def launch(self, command, root, mounts, env):
        """The command line and variables that run it as the image's user, on the host's network."""
        (root / "tmp").chmod(0o1777)
        # /var/run is a link to /run, which buildah would follow out of the chroot.
        volumes = [f"--volume={root}{path}:{path.replace('/var/run/', '/run/')}" for path in mounts]
        variables = [f"--env={name}={value}" for name, value in env.items()]
        words = [*self._buildah, "run", "--isolation=chroot", *volumes, *variables, self._container]
        return [*words, "--", *command], {"PATH": os.defpath}
