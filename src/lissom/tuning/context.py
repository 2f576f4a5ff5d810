"""What all stages of one tuning run share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.profiling.call_site_times import CallSiteTimes
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.tuning.budget import Budget
from lissom.tuning.session import TuningSession
from lissom.tuning.variants import KernelInfo, KernelSite, VariantCompiler, VariantExecutable
from lissom.tuning_file.records import Records, Subject, baseline_of, setting_text


@dataclass(frozen=True)
class Profile:
    """The times of an executable's call sites, on each of the sample inputs."""

    compiled: VariantExecutable
    by_sample: Sequence[CallSiteTimes]

    @property
    def sites(self) -> list[KernelSite]:
        """The first variant's."""
        return self.compiled.sites[0]

    def seconds(self, sites: Sequence[KernelSite]) -> list[Array]:
        """The total time of `sites`, by sample and round."""
        numbers = [site.number for site in sites]
        return [times.seconds[:, numbers].sum(axis=1) for times in self.by_sample]

    def typical_seconds(self, sites: Sequence[KernelSite]) -> float:
        """The median over the rounds, averaged over the samples."""
        return float(np.mean([np.median(by_round) for by_round in self.seconds(sites)]))


@dataclass(frozen=True)
class TuningContext:
    compiler: VariantCompiler
    session: TuningSession
    records: Records
    budget: Budget
    processor: str
    samples: Sequence[Positional]
    other_inputs: Sequence[Positional]
    """Inputs of other sizes, on which results are checked but not timed."""

    def subject(self, kernel: KernelInfo) -> Subject:
        target = self.compiler.target.name
        baseline = baseline_of(self.compiler.backend, kernel.definition, target)
        return Subject(kernel.fingerprint, target, self.processor, baseline)

    def subject_of_choice(self, subject: str) -> Subject:
        default = self.compiler.choices[subject][0].options[0]
        return Subject(subject, self.compiler.target.name, self.processor, default)

    def setting(self, sizes: Iterable[Sequence[int]]) -> str:
        return setting_text(self.session.threads, sizes)

    def profile(self, compiled: VariantExecutable, rounds: int, seconds: float) -> Profile:
        session, each = self.session, seconds / len(self.samples)
        times = session.retry(
            lambda: [session.time_call_sites(compiled, x, rounds, each) for x in self.samples]
        )
        return Profile(compiled, times)
