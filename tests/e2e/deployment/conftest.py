import pytest

from lab.machines import worker_image
from tests.deploy.chart import ROOT
from tests.e2e.deployment import manual


@pytest.fixture(scope="session")
def image():
    """The archive of this checkout's image."""
    return worker_image.archive(ROOT, manual.VERSION)
