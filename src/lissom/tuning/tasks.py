"""A model's distinct kernels, each with its share of the time and its trials so far."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.compiler.backends.search import Candidate, Genes
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Reshape
from lissom.profiling.kernel_benchmark import KernelUse
from lissom.runtime.function import Positional
from lissom.tuning.context import Profile, TuningContext
from lissom.tuning.search import Search
from lissom.tuning.session import TrialOutcome
from lissom.tuning.variants import KernelSite
from lissom.tuning_file.applying import replay, usable
from lissom.tuning_file.records import Trial, trace_text

_FINALISTS = 5
_NEGLIGIBLE_SHARE = 0.002
"""A kernel with a smaller share of the model's time is not tuned."""


@dataclass(frozen=True)
class SampleCall:
    """The one call on which a kernel's candidates are timed for one sample."""

    inputs: Positional
    use: KernelUse
    sizes: tuple[int, ...]
    seconds: float
    """The time of all the kernel's calls on that sample."""


class Task:
    """One kernel to tune. It reads all trials from the file, so it sees other tuners' too."""

    def __init__(
        self, context: TuningContext, sites: Sequence[KernelSite], calls: Sequence[SampleCall]
    ) -> None:
        self._records, self.calls, self.kernel = context.records, calls, sites[0].kernel
        self.nodes = [node for site in sites for node in site.node.origins]
        self.seconds = sum(call.seconds for call in calls) / len(context.samples)
        self.subject = context.subject(self.kernel)
        self.default = context.compiler.backend.schedule(
            self.kernel.definition, context.compiler.target
        )
        self._default_trace = trace_text(self.default.trace)
        self._setting = context.setting(call.sizes for call in calls)
        self._trials: dict[int, Trial] = {}
        self._search: Search | None = None
        self._trials_told = 0
        self._read_new_trials()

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
        """The ratio that a trial has to beat to become a finalist."""
        ratios = sorted(trial.ratio for trial in self._trials.values() if trial.ratio)
        return min([1.0, *ratios[_FINALISTS - 1 :]])

    def finalists(self) -> list[str]:
        """The traces to validate: the best that beat the default, fastest first."""
        faulty = self._records.faulty(self.subject.kernel, self.subject.target)
        ratios = {x.trace: x.ratio for x in self._trials.values() if x.ratio and x.ratio < 1}
        ranked = (x for x in sorted(ratios, key=ratios.__getitem__) if x not in faulty)
        valid = (x for x in ranked if usable(self.kernel.definition, x))
        return list(itertools.islice(valid, _FINALISTS))

    def is_default(self, candidate: Candidate) -> bool:
        return trace_text(candidate.schedule.trace) == self._default_trace

    def propose(self, count: int, make_search: Callable[[Task], Search]) -> list[Candidate]:
        self._search = self._search or make_search(self)
        self._read_new_trials()
        for trial in list(self._trials.values())[self._trials_told :]:
            if schedule := replay(self.kernel.definition, trial.trace):
                self._search.tell(Candidate(schedule, _genes(trial)), trial.ratio)
        self._trials_told = len(self._trials)
        return self._search.propose(count)

    def record(self, candidate: Candidate, outcome: TrialOutcome, seconds: float) -> None:
        genes = json.dumps(candidate.genes) if candidate.genes else None
        trial = Trial(trace_text(candidate.schedule.trace), *outcome, genes, seconds)
        self._records.add(self.subject, self._setting, trial)
        self._read_new_trials()

    def _read_new_trials(self) -> None:
        last = max(self._trials, default=0)
        self._trials |= self._records.trials(self.subject, self._setting, last)


def extract_tasks(context: TuningContext, profile: Profile) -> list[Task]:
    """A task for each tunable kernel, the slowest first."""
    negligible = _NEGLIGIBLE_SHARE * profile.typical_seconds(profile.sites)
    tasks = [
        Task(context, sites, _sample_calls(context, profile, sites))
        for sites in by_kernel(profile.sites).values()
        if sites[0].kernel.is_tunable and profile.typical_seconds(sites) > negligible
    ]
    return sorted(tasks, key=lambda task: -task.seconds)


def kernel_settings(context: TuningContext, profile: Profile) -> dict[str, str]:
    """The threads and sizes of each kernel that the samples reach, by fingerprint."""
    return {
        key: context.setting(call.sizes for call in calls)
        for key, sites in by_kernel(profile.sites).items()
        if (calls := _sample_calls(context, profile, sites))
    }


def by_kernel(sites: Iterable[KernelSite]) -> dict[str, list[KernelSite]]:
    groups = defaultdict(list)
    for site in sites:
        groups[site.kernel.fingerprint].append(site)
    return groups


def _sample_calls(
    context: TuningContext, profile: Profile, sites: Sequence[KernelSite]
) -> list[SampleCall]:
    calls = []
    by_sample = zip(context.samples, profile.by_sample, profile.seconds(sites), strict=True)
    for inputs, times, seconds in by_sample:
        # Choosing by sizes, not by noisy times, gives a resumed run the same setting.
        site = max(sites, key=lambda x: (times.calls[x.number] > 0, times.sizes[x.number]))
        if count := int(times.calls[site.number]):
            operands = site.node.inputs[: len(site.kernel.definition.inputs)]
            constants = [*map(_is_weight, operands)]
            use = KernelUse(site.number, count, constants, profile.compiled.weight_bytes)
            sizes = times.sizes[site.number][: len(site.kernel.definition.sizes)]
            calls.append(SampleCall(inputs, use, sizes, float(np.median(seconds))))
    return calls


def _is_weight(value: Value) -> bool:
    while isinstance(value.op, Reshape):
        [value] = value.inputs
    return isinstance(value.op, Constant)


def _genes(trial: Trial) -> Genes | None:
    with contextlib.suppress(ValueError):
        if isinstance(genes := json.loads(trial.genes or "null"), dict):
            return genes
    return None
