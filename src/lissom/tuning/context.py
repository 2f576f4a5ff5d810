"""What all stages of one tuning run work with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.profiling.call_site_times import Heat
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.tuning.budget import Budget
from lissom.tuning.runner import VariantRunner
from lissom.tuning.variants import Kernel, VariantCompiler, VariantExecutable, VariantSite
from lissom.tuning_file.records import Records, Subject, baseline_of, setting_text


@dataclass(frozen=True)
class TuningContext:
    compiler: VariantCompiler
    station: VariantRunner
    records: Records
    budget: Budget
    processor: str
    samples: Sequence[Positional]
    other_inputs: Sequence[Positional]
    """Only for checks."""

    def subject(self, kernel: Kernel) -> Subject:
        target = self.compiler.target.name
        baseline = baseline_of(self.compiler.backend, kernel.definition, target)
        return Subject(kernel.fingerprint, target, self.processor, baseline)

    def subject_of_choice(self, subject: str) -> Subject:
        default = self.compiler.choices[subject][0].options[0]
        return Subject(subject, self.compiler.target.name, self.processor, default)

    def setting(self, sizes: Iterable[Sequence[int]]) -> str:
        return setting_text(self.station.threads, sizes)

    def heats(self, lineup: VariantExecutable, rounds: int, seconds: float) -> list[Heat]:
        """One for each sample."""
        station, each = self.station, seconds / len(self.samples)
        return station.persist(
            lambda: [station.heat(lineup, x, rounds, each) for x in self.samples]
        )


def seconds_of(heat: Heat, sites: Iterable[VariantSite]) -> Array:
    """By round."""
    summed: Array = heat.seconds[:, [site.number for site in sites]].sum(axis=1)
    return summed


def typical_seconds(heats: Sequence[Heat], sites: Sequence[VariantSite]) -> float:
    """In the mean over the samples."""
    return float(np.mean([np.median(seconds_of(heat, sites)) for heat in heats]))


def paired_ratios(ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
    """Of two sides' totals over the samples, by round. Samples may differ in their rounds."""
    rounds = min(map(len, ours))
    totals = [np.sum([each[:rounds] for each in side], axis=0) + 1e-12 for side in (ours, theirs)]
    ratios: Array = totals[0] / totals[1]
    return ratios
