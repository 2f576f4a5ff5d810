"""All that a run needs before its first turn: its source, its module, its calls and a reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.processes.worker import call_in_child, describe_error
from lissom.suite.compiling import compile_module, compile_options, unsupported
from lissom.suite.definitions import CompileConfig, E2EModelRunConfig, Model, ModuleGenerationConfig
from lissom.suite.journal import Journal
from lissom.suite.results import ModuleResult
from lissom.suite.sources import ModelSource, fetch, fingerprint_of, local_path


@dataclass(frozen=True)
class Prepared:
    model: str
    """The compiled module for Lissom, or else the source that a peer or a start opens."""
    calls: Path
    reference: str | None
    expected: list[list[Any]]
    fingerprint: str
    """A hash of the files that the run reads, which may change before it is resumed."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """For the compiler, where a start is measured."""


class Preparer:
    """Does each piece of work once, and reuses the modules of an interrupted run."""

    def __init__(
        self, folder: Path, journal: Journal, timeout: float, say: Callable[[str], None]
    ) -> None:
        self._folder, self._journal, self._timeout, self._say = folder, journal, timeout, say
        self._sources: dict[Model, ModelSource | str] = {}
        self._calls: dict[object, Prepared] = {}

    def adopt(self, key: str) -> None:
        """Takes a module from the interrupted run, if its file is still there."""
        earlier = self._journal.earlier and self._journal.earlier.modules.get(key)
        if earlier and earlier.status == "ok" and self._file(key).exists():
            self._journal.modules[key] = earlier

    def compile(self, config: ModuleGenerationConfig, key: str) -> ModuleResult:
        """The `key` is the module's id, and after a colon the target that `host` stands for."""
        known = self._journal.modules.get(key)
        if known and known.status != "ok":
            return known
        if reason := unsupported(config.compile_config.targets):
            result = ModuleResult(name=config.name, status="skipped", detail=reason)
        else:
            try:
                result = self._compiled(config, key, known)
            except Error as error:
                self._say(f"failed: {config.name}: {error}")
                result = ModuleResult(name=config.name, status="failed", detail=str(error))
        self._journal.modules[key] = result
        self._journal.save()
        return result

    def prepare(self, config: E2EModelRunConfig, key: str | None) -> Prepared:
        """A run that opens the model's source has no module's `key`."""
        module = config.module_generation_config
        compiled = self.compile(module, key) if key else None
        if compiled and compiled.status != "ok":
            raise Error("its module was not compiled")
        source = self._source(config.model)
        model = str(self._file(key)) if key else _source_to_open(config, source)
        subject = module.imported_model, config.input_data
        if subject not in self._calls:
            self._calls[subject] = self._with_reference(config, source, key or module.id)
        shared = self._calls[subject]
        fingerprint = fingerprint_of(shared.fingerprint, compiled.fingerprint if compiled else None)
        options = self._start_options(config) if config.tool == "lissom" and not key else {}
        return dataclasses.replace(shared, model=model, fingerprint=fingerprint, options=options)

    def _start_options(self, config: E2EModelRunConfig) -> dict[str, Any]:
        module, interface = config.module_generation_config, config.module_execution_config.start
        if interface == "compile":
            return compile_options(module, "host", self._folder)
        settings = module.compile_config
        if (
            module.imported_model.shapes
            or settings.tuning
            or settings.targets != CompileConfig().targets
        ):
            raise Error(f"a start through {interface!r} takes no targets, shapes or tuning file")
        return {} if settings.precision == "f32" else {"precision": settings.precision}

    def _compiled(
        self, config: ModuleGenerationConfig, key: str, known: ModuleResult | None
    ) -> ModuleResult:
        source, tuning = self._source(config.imported_model.model), config.compile_config.tuning
        fingerprint = fingerprint_of(
            source.fingerprint, local_path(tuning, self._folder) if tuning else None
        )
        if known and known.fingerprint == fingerprint:
            return known
        self._say(f"compiling {config.name}")
        host = key.partition(":")[2] or "host"
        result = compile_module(config, source, host, self._folder, self._file(key), self._timeout)
        return dataclasses.replace(result, fingerprint=fingerprint)

    def _with_reference(self, config: E2EModelRunConfig, source: ModelSource, key: str) -> Prepared:
        self._say(f"computing the reference for {config.name}")
        module, compiled = config.module_generation_config, None
        if source.kind != "onnx" and config.input_data.kind not in ("python", "builtin"):
            self.compile(module, key)
            compiled = self._file(key)
        original = source
        if other := config.model.reference:
            kind = "builtin" if config.model.source_type == "builtin" else "onnx"
            original = self._source(Model(other, source=other, source_type=kind))  # type: ignore[arg-type]
        file = self._journal.folder / f"calls-{len(self._calls)}"
        reference, expected = call_in_child(
            "lissom.suite.calls.prepare",
            *(module.imported_model, config.input_data, source, original, compiled),
            *(self._folder, file),
            timeout=self._timeout,
        )
        fingerprint = fingerprint_of(source.fingerprint, original.fingerprint, file)
        return Prepared(source.location, file, reference, expected, fingerprint)

    def _source(self, model: Model) -> ModelSource:
        if model not in self._sources:
            self._say(f"fetching {model.name}")
            try:
                self._sources[model] = fetch(model, self._folder)
            except Exception as error:
                self._sources[model] = describe_error(error)
        if isinstance(source := self._sources[model], str):
            raise Error(source)
        return source

    def _file(self, key: str) -> Path:
        return self._journal.folder / f"{key}.lsm"


def _source_to_open(config: E2EModelRunConfig, source: ModelSource) -> str:
    interface = config.module_execution_config.start
    if interface == "compile":
        if source.kind == "python":
            raise Error("a start through 'compile' needs a model in a file")
        return source.location
    if config.tool != "pytorch" and interface != "torch":
        if source.kind != "onnx":
            user = "a session" if config.tool == "lissom" else config.tool
            raise Error(f"{user} needs an ONNX model")
        return source.location
    if source.kind == "pt2":
        return source.location
    if interface == "torch":
        from lissom.suite.builtin.models import TRANSFORMERS, transformers_model

        if config.model.source_type != "builtin" or config.model.source not in TRANSFORMERS:
            raise Error("a start through 'torch' needs a .pt2 model")
        return transformers_model(config.model.source)
    if (config.model.source_type, source.kind) != ("builtin", "python"):
        raise Error("pytorch needs a .pt2 model")
    return config.model.source
