"""A suite as JSON for a CI matrix, and back."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.runtime.paths import PathLike
from lissom.suite.definitions import E2EModelRunConfig, HostEnvironment, ModuleGenerationConfig
from lissom.suite.selection import Suite, filter_and_group_run_configs
from lissom.suite.validation import ByName, Many, Record, Text, check_version, to_json, within

FORMAT_VERSION = 2

_MODULE = "module_generation_config"


class _Export(Record):
    """An export of modules, or one device's entry in an export of runs."""

    version: int
    folder: Text
    modules: Many[ByName[Any]]
    host_environment: HostEnvironment | None = None
    run_configs: Many[ByName[Any]] = ()


def export_execution(suite: Suite, relative_to: PathLike = ".") -> dict[str, Any]:
    """A suite's runs as JSON data: each device's `host_environment`, `modules` and `run_configs`.

    `load_suite` reads the whole, or one device's entry alone.

    Args:
        suite: The suite, which must have a run.
        relative_to: The folder in which the JSON is to be saved.
    """
    if not suite.run_configs:
        raise Error("there is no run to export: modules alone need --compilation")
    return {
        name: _head(suite, relative_to, (x.module_generation_config for x in configs))
        | {
            "host_environment": to_json(configs[0].target_device_spec.host_environment),
            "run_configs": [_entry(x) | {_MODULE: x.module_generation_config.id} for x in configs],
        }
        for name, configs in filter_and_group_run_configs(suite.run_configs).items()
    }


def export_compilation(suite: Suite, relative_to: PathLike = ".") -> dict[str, Any]:
    """Like `export_execution`, but with only the `modules` that Lissom compiles."""
    run = [x.module_generation_config for x in suite.run_configs if x.tool == "lissom"]
    return _head(suite, relative_to, [*suite.compilation_configs, *run])


def read_export(document: Any, folder: Path) -> Suite:
    is_alone = isinstance(document.get("version"), int)
    runs, modules, folders = [], list[ModuleGenerationConfig](), set()
    for name, entry in ({"the export": document} if is_alone else document).items():
        with within(name):
            if not isinstance(entry, dict) or not entry.keys() >= {"version", "folder", "modules"}:
                raise Error("it was not written by `lissom suite export`")
            check_version(entry["version"], FORMAT_VERSION)
            export = _Export._parse(entry)
            folders.add(os.path.normpath(folder / export.folder))
            known = {
                str(x.get("id")): ModuleGenerationConfig._parse(_fields(x)) for x in export.modules
            }
            runs += [_read_run(x, known, export.host_environment) for x in export.run_configs]
            modules += known.values() if "run_configs" not in entry else []
    if len(folders) > 1:
        raise Error("its devices come from suites in different folders")
    return Suite(runs, modules, folder=folders.pop() if folders else str(folder))


def _read_run(
    entry: Mapping[str, Any], modules: Mapping[str, object], host: HostEnvironment | None
) -> E2EModelRunConfig:
    if (key := str(entry.get(_MODULE))) not in modules:
        raise Error(f"a run needs the module {key!r}, which is not there")
    config = E2EModelRunConfig._parse(_fields(entry) | {_MODULE: modules[key]})
    # The device's entry repeats the host for a CI matrix. An edit there alone would be ignored.
    if host not in (None, config.target_device_spec.host_environment):
        raise Error(f"its host_environment is not that of its run {config.name!r}")
    return config


def _head(
    suite: Suite, relative_to: PathLike, modules: Iterable[ModuleGenerationConfig]
) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "folder": os.path.relpath(suite.folder, os.fsdecode(relative_to)),
        "modules": [_entry(x) for x in Suite((), list(modules)).compilation_configs],
    }


def _entry(config: ModuleGenerationConfig | E2EModelRunConfig) -> dict[str, Any]:
    return {"id": config.id, "name": config.name, **to_json(config)}


def _fields(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Without the id and the name, which follow from the fields."""
    return {key: value for key, value in entry.items() if key not in ("id", "name")}
