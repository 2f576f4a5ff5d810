"""Reads a suite from its TOML file, or from an export."""

import dataclasses
import itertools
import json
import os
import tomllib
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.measure.engines import peer_precision
from lissom.runtime.paths import PathLike
from lissom.suite import definitions as d
from lissom.suite.choices import pick
from lissom.suite.exports import read_export
from lissom.suite.selection import Suite
from lissom.suite.validation import FrozenMap, Many, Record, Text, check_keys, check_version, within

FORMAT_VERSION = 2

_SECTIONS: Mapping[str, tuple[Any, str]] = {
    # section: (its class, what messages call one entry)
    "models": (d.Model, "model"),
    "compile_configs": (d.CompileConfig, "compile config"),
    "execution_configs": (d.ModuleExecutionConfig, "execution config"),
    "devices": (d.DeviceSpec, "device"),
    "inputs": (d.ModelInputData, "input data"),
}


class _ModuleMatrix(Record):
    """An entry of `[[modules]]`: the ids to combine. None stands for all that are defined."""

    models: Many[Text] | None = None
    compile_configs: Many[Text] | None = None
    shapes: d.Shapes = FrozenMap()
    presets: Many[Text] = ()

    def __post_init__(self) -> None:
        for key, names in vars(self).items():
            if names == () and key != "presets":
                raise Error(f"{key} is empty, which would run nothing")


class _RunMatrix(_ModuleMatrix):
    """An entry of `[[runs]]`."""

    execution_configs: Many[Text] | None = None
    devices: Many[Text] | None = None
    inputs: Many[Text] | None = None
    tools: Many[Text] = ("lissom",)
    label: Text = ""


def load_suite(path: PathLike) -> Suite:
    """Reads a suite from a TOML file or an export. Paths in it are relative to the file.

    Raises:
        Error: The file is not a valid suite. The message names the place and the cause.
    """
    file = Path(os.fsdecode(path))
    text = read_text(file)
    with within(str(file)):
        try:
            if text.lstrip().startswith("{"):
                return read_export(json.loads(text), file.absolute().parent)
            return _Reader(tomllib.loads(text)).suite(file.absolute().parent)
        except (ValueError, RecursionError) as error:
            raise Error(f"it cannot be read: {error}") from None


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read '{file}': {error.strerror}") from None
    except UnicodeDecodeError:
        raise Error(f"cannot read '{file}': it is not UTF-8 text") from None


class _Reader:
    def __init__(self, document: Mapping[str, Any]) -> None:
        check_version(document.get("version", FORMAT_VERSION), FORMAT_VERSION)
        check_keys(document, ["version", *_SECTIONS, "runs", "modules"])
        self._document = document
        self._parts = {section: self._defined(section) for section in _SECTIONS}
        if not self._parts["models"]:
            raise Error("it has no [[models]]")

    def suite(self, folder: Path) -> Suite:
        """With neither runs nor modules, all the parts are combined."""
        runs, modules = list[d.E2EModelRunConfig](), list[d.ModuleGenerationConfig]()
        for place, table in self._tables("runs"):
            with within(place):
                runs += self._runs(_RunMatrix._parse(table))
        for place, table in self._tables("modules"):
            with within(place):
                matrix = _ModuleMatrix._parse(table)
                modules += self._modules(matrix, matrix.presets)
        return Suite(
            runs if runs or modules else self._runs(_RunMatrix()), modules, folder=str(folder)
        )

    def _tables(self, section: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
        tables = self._document.get(section, [])
        if not isinstance(tables, list) or not all(isinstance(x, dict) for x in tables):
            raise Error(f"start each entry of {section} with [[{section}]]")
        for number, table in enumerate(tables, 1):
            name = table.get("id") or table.get("name") or table.get("label")
            yield f"[[{section}]] {name!r}" if name else f"[[{section}]] number {number}", table

    def _defined(self, section: str) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        for place, table in self._tables(section):
            with within(place):
                part = _SECTIONS[section][0]._parse(table)
                if part.id in parts:
                    ids = {*parts, *(str(x.get("id")) for _, x in self._tables(section))}
                    free = next(x for n in itertools.count(2) if (x := f"{part.id}-{n}") not in ids)
                    raise Error(f"duplicate id {part.id!r}: give it another, such as {free!r}")
            parts[part.id] = part
        return parts

    def _chosen(self, matrix: _ModuleMatrix, section: str) -> list[Any]:
        """All that are defined, unless the matrix names some. The default needs no definition."""
        (record, noun), defined = _SECTIONS[section], [*self._parts[section].values()]
        default = [] if section == "models" else [record()]
        if (names := getattr(matrix, section)) is None:
            return defined or default
        known = {part.id: [part] for part in (*default, *defined)}
        if section == "devices":
            known |= {x.name: [y for y in defined if y.name == x.name] for x in defined}
        return [part for name in names for part in known[pick(noun, name, known)]]

    def _modules(
        self, matrix: _ModuleMatrix, presets: Sequence[str] = ()
    ) -> list[d.ModuleGenerationConfig]:
        return [
            d.ModuleGenerationConfig(d.ImportedModel(model, matrix.shapes), config, presets=presets)
            for model in self._chosen(matrix, "models")
            for config in self._chosen(matrix, "compile_configs")
        ]

    def _runs(self, matrix: _RunMatrix) -> list[d.E2EModelRunConfig]:
        others = (self._chosen(matrix, x) for x in ("execution_configs", "devices", "inputs"))
        tools = [pick("tool", name, typing.get_args(d.Tool)) for name in matrix.tools]
        label, presets = matrix.label, matrix.presets
        combinations: list[Any] = list(itertools.product(self._modules(matrix), *others))
        runs = []
        for (module, *parts), tool in itertools.product(combinations, tools):
            used = module if tool == "lissom" else _for_peer(module, tool)
            run = d.E2EModelRunConfig(used, *parts, tool=tool, presets=presets)  # type: ignore[misc]
            is_shared = label and len(combinations) > 1
            runs.append(
                dataclasses.replace(run, label=f"{label}: {run.name}" if is_shared else label)
            )
        return runs


def _for_peer(module: d.ModuleGenerationConfig, tool: str) -> d.ModuleGenerationConfig:
    """A peer runs the source, so one run serves all compile configs that it has no setting for."""
    config = module.compile_config
    if (
        peer_precision(tool, config.precision) == "f32"
        and not module.imported_model.model.reference
    ):
        config = d.CompileConfig()
    return d.ModuleGenerationConfig(module.imported_model, config)
