from tests.pools.conftest import local, make_site, site

__all__ = ["local", "make_site", "site"]
