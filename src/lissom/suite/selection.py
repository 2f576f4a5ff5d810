"""A whole suite, and the choice of a part of it."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY
from typing import TypeVar

from lissom.errors import Error
from lissom.suite.choices import pick
from lissom.suite.definitions import E2EModelRunConfig, HostEnvironment, ModuleGenerationConfig
from lissom.suite.validation import Many, Record, Text

_Config = TypeVar("_Config", bound=E2EModelRunConfig | ModuleGenerationConfig)


def filter_and_group_run_configs(
    run_configs: Iterable[E2EModelRunConfig],
    target_device_names: Collection[str] | None = None,
    preset_matchers: Iterable[Callable[[E2EModelRunConfig], object]] | None = None,
) -> dict[str, list[E2EModelRunConfig]]:
    """Selects runs, and groups them by device name in their original order.

    Args:
        run_configs: The runs to select from.
        target_device_names: The devices whose runs are kept. None keeps all.
        preset_matchers: Predicates, of which a kept run satisfies at least one. None keeps all.

    Raises:
        Error: The kept devices of one name have different host environments.
    """
    names = [target_device_names] if isinstance(target_device_names, str) else target_device_names
    matchers = None if preset_matchers is None else list(preset_matchers)
    if not all(map(callable, matchers or ())):
        raise Error("a preset matcher is a predicate on a run. Suite.select takes presets' names")
    groups: dict[str, list[E2EModelRunConfig]] = {}
    for config in run_configs:
        name = config.target_device_spec.name
        is_named = names is None or name in names
        if is_named and (matchers is None or any(matches(config) for matches in matchers)):
            groups.setdefault(name, []).append(config)
    for name, configs in groups.items():
        first, *others = dict.fromkeys(x.target_device_spec.host_environment for x in configs)
        if others:
            raise Error(
                f"the device name {name!r} has two host environments: "
                f"{host_text(first)} and {host_text(others[0])}"
            )
    return groups


def host_text(host: HostEnvironment) -> str:
    return f"{host.platform} on {host.architecture}"


class Suite(Record):
    """Runs, and modules that are only compiled. Relative paths in them start from `folder`.

    Equal configurations count once, with the presets of all.
    """

    run_configs: Many[E2EModelRunConfig] = ()
    compilation_configs: Many[ModuleGenerationConfig] = ()
    _: KW_ONLY
    folder: Text = "."

    def __post_init__(self) -> None:
        self._set("run_configs", _merged(self.run_configs))
        self._set("compilation_configs", _merged(self.compilation_configs))
        filter_and_group_run_configs(self.run_configs)

    @property
    def presets(self) -> list[str]:
        lists = [x.presets for x in self.run_configs]
        lists += [x.presets for x in self.compilation_configs]
        return list(dict.fromkeys(name for names in lists for name in names))

    @property
    def device_names(self) -> list[str]:
        return list(filter_and_group_run_configs(self.run_configs))

    def select(
        self, presets: Iterable[str] | None = None, device_names: Iterable[str] | None = None
    ) -> "Suite":
        """The part of the suite that is in any of these presets, on any of these devices.

        None stands for all. Modules that are only compiled belong to no device.
        """
        wanted = _picked("preset", presets, self.presets)
        devices = _picked("device", device_names, self.device_names)

        def matches(config: E2EModelRunConfig | ModuleGenerationConfig) -> bool:
            return wanted is None or not wanted.isdisjoint(config.presets)

        groups = filter_and_group_run_configs(self.run_configs, devices, [matches])
        modules = [x for x in self.compilation_configs if matches(x) and devices is None]
        return Suite([x for each in groups.values() for x in each], modules, folder=self.folder)


def _picked(kind: str, names: Iterable[str] | None, choices: Sequence[str]) -> set[str] | None:
    if names is None:
        return None
    return {pick(kind, name, choices) for name in ([names] if isinstance(names, str) else names)}


def _merged(configs: Sequence[_Config]) -> tuple[_Config, ...]:
    by_id: dict[str, _Config] = {}
    for config in configs:
        first = by_id.setdefault(config.id, config)
        named = (*first.presets, *config.presets)
        presets = tuple(dict.fromkeys(map(str.lower, named)))
        if presets != first.presets:
            by_id[config.id] = dataclasses.replace(first, presets=presets)
    return tuple(by_id.values())
