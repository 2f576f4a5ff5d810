"""What is compiled, and how and where it is run. docs/suites.md describes each field."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import PurePosixPath
from typing import Literal, Self, TypeAlias

from lissom.errors import Error
from lissom.forks import cached_property
from lissom.runtime.cpus import LEVELS
from lissom.suite.forms import Form, FrozenMap, plain, refuse_typo
from lissom.suite.input_types import canonical_type

Tool: TypeAlias = Literal["lissom", "onnxruntime", "openvino", "pytorch"]
Backend: TypeAlias = Literal["cpu", "opencl", "cuda", "rocm", "vulkan", "metal"]

CPU_NAMES = ("host", *LEVELS)
ABIS = ("linux-gnu", "linux-musl")
"""Kernels import nothing, so the C library is all the same to them."""

_PLATFORMS = ("any", "linux", "android", "darwin", "windows")
_CHECKSUM = re.compile(r"(?:sha256:)?([0-9a-f]{64})")
_ID_DIGITS = 24
_ARCHITECTURES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def _at_least(least: int, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise Error(f"{name} must be at least {least}, not {value}")


def _canonical_path(text: str) -> str:
    """One file has one spelling, and so one id, even in a suite that was written on Windows."""
    return text if "://" in text else str(PurePosixPath(text.replace("\\", "/")))


def _hash(*parts: object) -> str:
    """Fields at their defaults stay out, so new fields change no id."""
    text = json.dumps(plain(parts, leave_out=("presets", "label")), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS]


class _Tagged(Form):
    tags: Sequence[str]

    def _finish(self) -> None:
        self._set("tags", tuple(sorted(set(self.tags))))


class _Named(_Tagged):
    id: str

    def _finish(self) -> None:
        super()._finish()
        if not self.id.strip():
            raise Error("an id cannot be empty")


class _Composite(Form):
    @cached_property
    def id(self) -> str:
        """A hash of the parts."""
        return _hash(type(self).__name__, self)


@dataclass(frozen=True)
class Model(_Named):
    """A model's source: a path, an `hf://` address, `file.py:name`, or a built-in model's name."""

    id: str
    _: KW_ONLY
    source: str
    name: str = ""
    tags: Sequence[str] = ()
    source_type: Literal["onnx", "pt2", "lir", "python", "builtin"] | None = None
    checksum: str | None = None
    entry_function: str = "main"
    input_types: Sequence[str] = ()
    noisy_outputs: int = 0
    """How many of the first outputs depend on noise, so that only their shapes are checked."""
    reference: str | None = None
    """Another ONNX model, given like `source`, whose outputs count as right: the f32 original."""

    def _finish(self) -> None:
        super()._finish()
        self._set("name", self.name or self.id)
        if self.source_type is None:
            suffix = PurePosixPath(self.source).suffix.lower().partition(":")[0]
            types = {".onnx": "onnx", ".pt2": "pt2", ".lir": "lir", ".py": "python"}
            if suffix not in types:
                raise Error(f"give a source_type, since {self.source!r} does not show it")
            self._set("source_type", types[suffix])
        if self.checksum is not None:
            if not (match := _CHECKSUM.fullmatch(self.checksum.strip().lower())):
                raise Error(f"checksum must be the 64 digits of a SHA-256, not {self.checksum!r}")
            self._set("checksum", match[1])
        is_builtin = self.source_type == "builtin"
        for name, text in (("source", self.source), ("reference", self.reference)):
            self._set(name, text and (text.lower() if is_builtin else _canonical_path(text)))
        self._set("input_types", tuple(map(canonical_type, self.input_types)))
        _at_least(0, noisy_outputs=self.noisy_outputs)


@dataclass(frozen=True)
class ImportedModel(_Composite):
    """A model with the `shapes` that `lissom.compile` takes."""

    model: Model
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=FrozenMap)

    @property
    def name(self) -> str:
        shapes = (f"{name}={'x'.join(map(str, dims))}" for name, dims in self.shapes.items())
        return " ".join([self.model.name, *shapes])


@dataclass(frozen=True, kw_only=True)
class CompileTarget(Form):
    """With the `cpu` or `opencl` back end, an `architecture` is a target of `lissom.compile`."""

    backend: Backend = "cpu"
    architecture: str = "host"
    abi: str = "linux-gnu"

    def _finish(self) -> None:
        for name in ("architecture", "abi"):
            self._set(name, getattr(self, name).lower())
        if self.backend == "cpu" and self.architecture.partition("+")[0] == "opencl":
            self._set("backend", "opencl")
        refuse_typo("architecture", self.architecture.partition("+")[0], CPU_NAMES)
        refuse_typo("abi", self.abi, ABIS)

    @classmethod
    def _of(cls, value: object) -> Self:
        return super()._of({"architecture": value} if isinstance(value, str) else value)


@dataclass(frozen=True)
class CompileConfig(_Named):
    id: str = "default"
    _: KW_ONLY
    targets: Sequence[CompileTarget] = (CompileTarget(),)
    precision: Literal["f32", "bf16", "int8", "int4"] = "f32"
    tuning: str | None = None
    tolerance: float = 1e-4
    tags: Sequence[str] = ()

    def _finish(self) -> None:
        super()._finish()
        if not self.targets:
            raise Error("targets cannot be empty")
        self._set("tuning", self.tuning and _canonical_path(self.tuning))
        _at_least(0, tolerance=self.tolerance)


@dataclass(frozen=True)
class ModuleGenerationConfig(_Composite):
    imported_model: ImportedModel
    compile_config: CompileConfig = CompileConfig()
    _: KW_ONLY
    presets: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.imported_model.name + _remarks(self.compile_config.id)


@dataclass(frozen=True)
class ModuleExecutionConfig(_Named):
    id: str = "default"
    _: KW_ONLY
    device_kind: Backend = "cpu"
    device_index: int = 0
    threads: int | None = None
    allocator: Literal["pooled", "naive"] = "pooled"
    cold: bool = False
    """Time the first pass over the inputs, in an engine that has seen none."""
    environment: Mapping[str, str] = field(default_factory=FrozenMap)
    tags: Sequence[str] = ()

    def _finish(self) -> None:
        super()._finish()
        _at_least(1, threads=self.threads)
        _at_least(0, device_index=self.device_index)
        for name, value in self.environment.items():
            if not name or "=" in name or "\0" in name + value:
                raise Error(f"an environment cannot hold {name!r} with the value {value!r}")


@dataclass(frozen=True)
class HostEnvironment(Form):
    """The machine that runs the suite for a device. `any` matches all."""

    platform: str = "linux"
    architecture: str = "any"

    def _finish(self) -> None:
        architecture = self.architecture.lower()
        self._set("platform", self.platform.lower())
        self._set("architecture", _ARCHITECTURES.get(architecture, architecture))
        refuse_typo("platform", self.platform, _PLATFORMS)


@dataclass(frozen=True)
class DeviceSpec(_Tagged):
    """Several may share a `name`, as a phone's big and little cores do. `id` tells them apart."""

    name: str = "host"
    _: KW_ONLY
    id: str = ""
    architecture: str = "host"
    host_environment: HostEnvironment = HostEnvironment()
    tags: Sequence[str] = ()

    def _finish(self) -> None:
        super()._finish()
        if not self.name.strip():
            raise Error("a device's name cannot be empty")
        self._set("id", self.id or self.name)
        self._set("architecture", self.architecture.lower())
        refuse_typo("architecture", self.architecture.partition("+")[0], CPU_NAMES)


@dataclass(frozen=True)
class ModelInputData(_Named):
    """The inputs of a call. Dimensions with several sizes give several calls."""

    id: str = "default"
    _: KW_ONLY
    kind: Literal["random", "zeros", "files", "python", "builtin"] | None = None
    seed: int = 0
    dims: Mapping[str, int | Sequence[int]] = field(default_factory=FrozenMap)
    files: Mapping[str, str] = field(default_factory=FrozenMap)
    source: str | None = None
    tags: Sequence[str] = ()

    def _finish(self) -> None:
        super()._finish()
        if self.kind is None:
            is_code = ".py:" in (self.source or "")
            self._set(
                "kind", "python" if is_code else "files" if self.source or self.files else "random"
            )
        if self.kind in ("random", "zeros") and (self.source or self.files):
            raise Error(f"{self.kind} inputs take no source and no files")
        if self.kind == "files" and not (self.source or self.files):
            raise Error("give files by input, or a .npz file as the source")
        if self.kind in ("python", "builtin") and (self.files or self.dims or not self.source):
            raise Error(f"{self.kind} inputs take a source, and nothing else")
        if self.source:
            is_builtin = self.kind == "builtin"
            self._set("source", self.source.lower() if is_builtin else _canonical_path(self.source))
        self._set("files", FrozenMap((x, _canonical_path(path)) for x, path in self.files.items()))
        _at_least(0, seed=self.seed)
        self.sizes_by_call()

    def sizes_by_call(self) -> list[dict[str, int]]:
        lists = {name: [x] if isinstance(x, int) else x for name, x in self.dims.items()}
        count = max(map(len, lists.values()), default=1)
        for name, sizes in lists.items():
            if not sizes or len(sizes) not in (1, count) or min(sizes) < 0:
                raise Error(f"dims.{name} must be a size, or as many sizes as the others have")
        return [{name: x[n % len(x)] for name, x in lists.items()} for n in range(count)]


@dataclass(frozen=True)
class E2EModelRunConfig(_Composite):
    """One measurement. `presets` and `label` only select and show it, and are not in its id."""

    module_generation_config: ModuleGenerationConfig
    module_execution_config: ModuleExecutionConfig = ModuleExecutionConfig()
    target_device_spec: DeviceSpec = DeviceSpec()
    input_data: ModelInputData = ModelInputData()
    tool: Tool = "lissom"
    _: KW_ONLY
    presets: Sequence[str] = ()
    label: str = ""

    @property
    def model(self) -> Model:
        return self.module_generation_config.imported_model.model

    @property
    def name(self) -> str:
        """Without the tool and the device, so that the tools of one case share a row."""
        module, device = self.module_generation_config, self.target_device_spec
        parts = [self.input_data.id, module.compile_config.id, self.module_execution_config.id]
        parts += [device.id] * (device.id != device.name)
        return self.label or module.imported_model.name + _remarks(*parts)


def case_of(config: E2EModelRunConfig) -> str:
    """Equal for runs that do the same work with the same means, whose tools can be raced."""
    execution = config.module_execution_config
    work = config.module_generation_config.imported_model, config.input_data
    return _hash(*work, config.target_device_spec, execution.threads, execution.cold)


def _remarks(*ids: str) -> str:
    shown = [each for each in ids if each != "default"]
    return f" ({', '.join(shown)})" if shown else ""
