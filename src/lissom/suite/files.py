"""Reads a suite from its TOML file, or from an export."""

from __future__ import annotations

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
from lissom.suite.exports import read_export
from lissom.suite.forms import check_keys, convert, pick, within
from lissom.suite.selection import Suite

FORMAT_VERSION = 1

_PARTS: Mapping[str, Any] = {
    "models": d.Model,
    "compile_configs": d.CompileConfig,
    "execution_configs": d.ModuleExecutionConfig,
    "devices": d.DeviceSpec,
    "inputs": d.ModelInputData,
}
_KINDS = dict(
    zip(
        _PARTS, ("model", "compile config", "execution config", "device", "input data"), strict=True
    )
)
_TEXTS = Sequence[str]


def load_suite(path: PathLike) -> Suite:
    """From a TOML file, or from the JSON of an export. Paths in it are relative to the file."""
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
        if (version := document.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise Error(f"its version is {version!r}, and this Lissom reads {FORMAT_VERSION}")
        check_keys(document, ["version", *_PARTS, "runs", "modules"])
        self._document = document
        self._parts = {section: self._defined(section) for section in _PARTS}
        if not self._parts["models"]:
            raise Error("it has no [[models]]")

    def suite(self, folder: Path) -> Suite:
        """With neither runs nor modules, all the parts are combined."""
        runs, modules = list[d.E2EModelRunConfig](), list[d.ModuleGenerationConfig]()
        for place, table in self._tables("runs"):
            with within(place):
                runs += self._runs(table)
        for place, table in self._tables("modules"):
            with within(place):
                check_keys(table, ["models", "shapes", "compile_configs", "presets"])
                modules += self._modules(
                    table, convert(_TEXTS, table.get("presets", ()), "presets")
                )
        return Suite(runs if runs or modules else self._runs({}), modules, folder=str(folder))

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
                part = _PARTS[section]._of(table)
                if part.id in parts:
                    ids = {*parts, *(str(x.get("id")) for _, x in self._tables(section))}
                    free = next(x for n in itertools.count(2) if (x := f"{part.id}-{n}") not in ids)
                    raise Error(f"duplicate id {part.id!r}: give it another, such as {free!r}")
            parts[part.id] = part
        return parts

    def _chosen(self, table: Mapping[str, Any], section: str) -> list[Any]:
        """All that are defined, unless the table names some. The default needs no definition."""
        defined = self._parts[section]
        default = [] if section == "models" else [_PARTS[section]()]
        if section not in table:
            return [*defined.values()] or default
        known = {part.id: [part] for part in (*default, *defined.values())}
        if section == "devices":
            named = {
                x.name: [y for y in defined.values() if y.name == x.name] for x in defined.values()
            }
            known |= named
        names = _some(table, section)
        return [part for name in names for part in known[pick(_KINDS[section], name, known)]]

    def _modules(
        self, table: Mapping[str, Any], presets: Sequence[str] = ()
    ) -> list[d.ModuleGenerationConfig]:
        return [
            d.ModuleGenerationConfig(
                d.ImportedModel(model, table.get("shapes", {})), config, presets=presets
            )
            for model in self._chosen(table, "models")
            for config in self._chosen(table, "compile_configs")
        ]

    def _runs(self, table: Mapping[str, Any]) -> list[d.E2EModelRunConfig]:
        check_keys(table, [*_PARTS, "shapes", "tools", "presets", "label"])
        others = (self._chosen(table, x) for x in ("execution_configs", "devices", "inputs"))
        names = _some(table, "tools") if "tools" in table else ["lissom"]
        tools = [pick("tool", name, typing.get_args(d.Tool)) for name in names]
        label, presets = convert(str, table.get("label", ""), "label"), table.get("presets", ())
        combinations: list[Any] = list(itertools.product(self._modules(table), *others))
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


def _some(table: Mapping[str, Any], key: str) -> Sequence[str]:
    names: Sequence[str] = convert(_TEXTS, table[key], key)
    if not names:
        raise Error(f"{key} is empty, which would run nothing")
    return names
