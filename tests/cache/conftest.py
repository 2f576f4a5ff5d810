import weakref

import pytest

from lissom import cached_compilation


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache, whose weights no earlier test has mapped."""
    monkeypatch.setenv("LISSOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("lissom.cache.weights._mapped", weakref.WeakValueDictionary())
    return tmp_path / "cache/compiled"


@pytest.fixture
def misses(monkeypatch):
    """Gives the number of compilations since it was last called."""
    builds, build = [], cached_compilation._build

    def counted(*arguments):
        builds.append(None)
        return build(*arguments)

    def count():
        found = len(builds)
        builds.clear()
        return found

    monkeypatch.setattr(cached_compilation, "_build", counted)
    return count
