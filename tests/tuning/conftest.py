import pytest

from lissom.compiler.backends.cpu.backend import CpuBackend
from lissom.compiler.loop.schedule import Schedule


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.db"


@pytest.fixture
def slow_defaults(monkeypatch, patched_compiler):
    """Untuned kernels are plain scalar loops, so that a search wins whatever the noise."""
    monkeypatch.setattr(CpuBackend, "schedule", lambda _, kernel, target: Schedule.plain(kernel))
