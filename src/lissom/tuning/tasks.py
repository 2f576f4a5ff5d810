"""A model's distinct kernels, each with its share of the time and its trials so far."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lissom.compiler.backends.search import Candidate, Genes
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Reshape
from lissom.profiling.call_site_times import Heat
from lissom.profiling.kernel_benchmark import KernelUse, Status
from lissom.runtime.function import Positional
from lissom.tuning.context import TuningContext, typical_seconds
from lissom.tuning.search import Search
from lissom.tuning.variants import VariantExecutable, VariantSite
from lissom.tuning_file.applying import replay, usable
from lissom.tuning_file.records import Trial, trace_text

_FINALISTS = 5
_NEGLIGIBLE = 0.002
"""Of the model's time."""


@dataclass(frozen=True)
class Probe:
    """The call that stands for a kernel's work on one sample."""

    inputs: Positional
    use: KernelUse
    sizes: tuple[int, ...]
    seconds: float
    """Of all the kernel's calls on that sample."""


class Task:
    """It learns of trials from the file alone, be they its own, another tuner's or older ones."""

    def __init__(
        self, context: TuningContext, sites: Sequence[VariantSite], probes: Sequence[Probe]
    ) -> None:
        self._records, self.probes, self.kernel = context.records, probes, sites[0].kernel
        self.nodes = [node for site in sites for node in site.node.origins]
        self.seconds = sum(probe.seconds for probe in probes) / len(context.samples)
        self.subject = context.subject(self.kernel)
        self.default = context.compiler.backend.schedule(
            self.kernel.definition, context.compiler.target
        )
        self._default_trace = trace_text(self.default.trace)
        self._setting = context.setting(probe.sizes for probe in probes)
        self._trials: dict[int, Trial] = {}
        self._search: Search | None = None
        self._told = 0
        self.catch_up()

    @property
    def statuses(self) -> Counter[str]:
        return Counter(trial.status for trial in self._trials.values())

    @property
    def spent_seconds(self) -> float:
        return sum(trial.seconds for trial in self._trials.values())

    @property
    def best_ratio(self) -> float:
        return min([1.0, *(trial.ratio for trial in self._trials.values() if trial.ratio)])

    @property
    def ratio_to_beat(self) -> float:
        """For a place among the finalists."""
        ratios = sorted(trial.ratio for trial in self._trials.values() if trial.ratio)
        return min([1.0, *ratios[_FINALISTS - 1 :]])

    def finalists(self) -> list[str]:
        """The best traces that beat the default, in their order."""
        faulty = self._records.faulty(self.subject.kernel, self.subject.target)
        ratios = {x.trace: x.ratio for x in self._trials.values() if x.ratio and x.ratio < 1}
        ranked = (x for x in sorted(ratios, key=ratios.__getitem__) if x not in faulty)
        sound = (x for x in ranked if usable(self.kernel.definition, x))
        return list(itertools.islice(sound, _FINALISTS))

    def is_default(self, candidate: Candidate) -> bool:
        return trace_text(candidate.schedule.trace) == self._default_trace

    def propose(self, count: int, make_search: Callable[[Task], Search]) -> list[Candidate]:
        self._search = self._search or make_search(self)
        self.catch_up()
        for trial in list(self._trials.values())[self._told :]:
            if schedule := replay(self.kernel.definition, trial.trace):
                self._search.tell(Candidate(schedule, _genes(trial)), trial.ratio)
        self._told = len(self._trials)
        return self._search.propose(count)

    def record(
        self, candidate: Candidate, status: Status, ratio: float | None, detail: str, seconds: float
    ) -> None:
        genes = json.dumps(candidate.genes) if candidate.genes else None
        trial = Trial(trace_text(candidate.schedule.trace), status, ratio, detail, genes, seconds)
        self._records.add(self.subject, self._setting, trial)
        self.catch_up()

    def catch_up(self) -> None:
        last = max(self._trials, default=0)
        self._trials |= self._records.trials(self.subject, self._setting, last)


def extract_tasks(
    context: TuningContext, lineup: VariantExecutable, heats: Sequence[Heat]
) -> list[Task]:
    """The heaviest first."""
    total = typical_seconds(heats, lineup.sites[0])
    tasks = [
        Task(context, sites, _probes(context, lineup, heats, sites))
        for sites in by_kernel(lineup.sites[0]).values()
        if sites[0].kernel.is_tunable and typical_seconds(heats, sites) > _NEGLIGIBLE * total
    ]
    return sorted(tasks, key=lambda task: -task.seconds)


def kernel_settings(
    context: TuningContext, lineup: VariantExecutable, heats: Sequence[Heat]
) -> dict[str, str]:
    """The threads and sizes of each kernel that the samples reach, by fingerprint."""
    return {
        key: context.setting(probe.sizes for probe in probes)
        for key, sites in by_kernel(lineup.sites[0]).items()
        if (probes := _probes(context, lineup, heats, sites))
    }


def by_kernel(sites: Iterable[VariantSite]) -> dict[str, list[VariantSite]]:
    groups = defaultdict(list)
    for site in sites:
        groups[site.kernel.fingerprint].append(site)
    return groups


def _probes(
    context: TuningContext,
    lineup: VariantExecutable,
    heats: Sequence[Heat],
    sites: Sequence[VariantSite],
) -> list[Probe]:
    probes = []
    for inputs, heat in zip(context.samples, heats, strict=True):
        # By sizes, and not by one site's time, so that the next run has the same setting.
        site = max(sites, key=lambda x: (heat.calls[x.number] > 0, heat.sizes[x.number]))
        if calls := int(heat.calls[site.number]):
            constants = [_is_weight(value) for value in site.node.inputs]
            use = KernelUse(site.number, calls, constants, lineup.weight_bytes)
            sizes = heat.sizes[site.number][: len(site.kernel.definition.sizes)]
            probes.append(Probe(inputs, use, sizes, typical_seconds([heat], sites)))
    return probes


def _is_weight(value: Value) -> bool:
    while isinstance(value.op, Reshape):
        [value] = value.inputs
    return isinstance(value.op, Constant)


def _genes(trial: Trial) -> Genes | None:
    with contextlib.suppress(ValueError):
        if isinstance(genes := json.loads(trial.genes or "null"), dict):
            return genes
    return None
