import pytest

from tests.pools.sites import Site


@pytest.fixture
def make_site(make_scene):
    """Its default `ttl` leaves a wide margin, and keeps upstream from rotating unasked."""
    return lambda ttl=300, **options: Site(make_scene(ttl=ttl, **options))


@pytest.fixture
def site(make_site):
    return make_site()
