"""A suite as JSON for a CI matrix, and back."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.runtime.paths import PathLike
from lissom.suite.definitions import E2EModelRunConfig, HostEnvironment, ModuleGenerationConfig
from lissom.suite.forms import check_keys, plain, within
from lissom.suite.selection import Suite, filter_and_group_run_configs

FORMAT_VERSION = 1

_MODULE = "module_generation_config"
_HEAD = ("version", "folder", "modules")


def export_execution(suite: Suite, relative_to: PathLike = ".") -> dict[str, Any]:
    """By device name: its `host_environment`, `modules` and `run_configs`.

    `relative_to` is the folder in which the JSON is to be saved. Each entry reads back alone too.
    """
    if not suite.run_configs:
        raise Error("there is no run to export: modules alone need --compilation")
    return {
        name: _head(suite, relative_to, (x.module_generation_config for x in configs))
        | {
            "host_environment": plain(configs[0].target_device_spec.host_environment),
            "run_configs": [_entry(x) | {_MODULE: x.module_generation_config.id} for x in configs],
        }
        for name, configs in filter_and_group_run_configs(suite.run_configs).items()
    }


def export_compilation(suite: Suite, relative_to: PathLike = ".") -> dict[str, Any]:
    """The `modules` that are only compiled, and those that Lissom runs."""
    run = [x.module_generation_config for x in suite.run_configs if x.tool == "lissom"]
    return _head(suite, relative_to, [*suite.compilation_configs, *run])


def read_export(document: Any, folder: Path) -> Suite:
    is_alone = isinstance(document.get("version"), int)
    runs, modules, folders = [], list[ModuleGenerationConfig](), set()
    for name, entry in ({"the export": document} if is_alone else document).items():
        with within(name):
            if not isinstance(entry, dict) or not entry.keys() >= set(_HEAD):
                raise Error("it was not written by `lissom suite export`")
            if (version := entry["version"]) != FORMAT_VERSION:
                raise Error(f"its version is {version!r}, and this Lissom reads {FORMAT_VERSION}")
            check_keys(entry, [*_HEAD, "host_environment", "run_configs"])
            folders.add(os.path.normpath(folder / str(entry["folder"])))
            known = {
                key: ModuleGenerationConfig._of(fields)
                for key, fields in _entries(entry["modules"])
            }
            for _, fields in _entries(entry.get("run_configs", [])):
                if (key := str(fields.get(_MODULE))) not in known:
                    raise Error(f"a run needs the module {key!r}, which is not there")
                runs.append(E2EModelRunConfig._of(fields | {_MODULE: known[key]}))
                _check_host(entry, runs[-1])
            modules += known.values() if "run_configs" not in entry else []
    if len(folders) > 1:
        raise Error("its devices come from suites in different folders")
    return Suite(runs, modules, folder=folders.pop() if folders else str(folder))


def _check_host(entry: Mapping[str, Any], config: E2EModelRunConfig) -> None:
    """The device's entry repeats it for a CI matrix. An edit there alone would have no effect."""
    own = config.target_device_spec.host_environment
    if HostEnvironment._of(entry.get("host_environment", own)) != own:
        raise Error(f"its host_environment is not that of its run {config.name!r}")


def _head(
    suite: Suite, relative_to: PathLike, modules: Iterable[ModuleGenerationConfig]
) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "folder": os.path.relpath(suite.folder, os.fsdecode(relative_to)),
        "modules": [_entry(x) for x in Suite((), list(modules)).compilation_configs],
    }


def _entry(config: ModuleGenerationConfig | E2EModelRunConfig) -> dict[str, Any]:
    return {"id": config.id, "name": config.name, **plain(config)}


def _entries(items: object) -> list[tuple[str, dict[str, Any]]]:
    """Each one's id, and its fields. Ids and names follow from those."""
    if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
        raise Error(f"expected a list of configurations, not {items!r:.60}")
    return [
        (str(item.get("id")), {k: x for k, x in item.items() if k not in ("id", "name")})
        for item in items
    ]
