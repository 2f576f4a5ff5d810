import pytest

from lissom.compiler.emit import kernels
from lissom.compiler.loop.schedule import Schedule


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.db"


@pytest.fixture
def slow_defaults(monkeypatch):
    """Untuned kernels are plain scalar loops, so that a search wins whatever the noise."""
    monkeypatch.setattr(kernels, "default_schedule", lambda kernel, _: Schedule.plain(kernel))
