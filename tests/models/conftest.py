import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

import lissom
from lissom.measure.comparison import relative_error
from lissom.measure.engines import REFERENCE, Engine, Inputs, lissom_engine, peer_engine
from lissom.suite.builtin.models import model_path
from support.hub import skip_without_hub


@dataclass(frozen=True)
class CompiledModel:
    file: Path
    run: Engine
    reference: Engine

    def error(self, inputs: Inputs) -> float:
        return relative_error(self.run(inputs), self.reference(inputs))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str, str], CompiledModel]:
    """Compiles, saves and loads a standard model for a target, once for a module's tests."""

    @functools.cache
    def reference(name: str) -> Engine:
        return peer_engine(REFERENCE, model_path(name), threads=2)

    @functools.cache
    def build(name: str, target: str) -> CompiledModel:
        with skip_without_hub():
            source = model_path(name)
        file = tmp_path_factory.mktemp(name) / "model.lsm"
        lissom.save(lissom.compile(source, target), file)
        vm = lissom.VirtualMachine(lissom.load(file))
        return CompiledModel(file, lissom_engine(vm), reference(name))

    return build
