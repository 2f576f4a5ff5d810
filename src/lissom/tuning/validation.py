"""The final validation, which alone decides what `compile` applies.

The best of many noisy trials looks better than it is, and a kernel may behave differently among its
neighbours. So the finalists are timed afresh inside the model. The winners together then have to
give the untuned model's outputs, and to be faster than it.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lissom.measure.sampler import shuffled, take_turns
from lissom.measure.statistics import Ratio, paired_ratios
from lissom.profiling.kernel_benchmark import Status
from lissom.runtime.inputs import Array
from lissom.tuning.context import Profile, TuningContext
from lissom.tuning.output_check import OutputChecker
from lissom.tuning.tasks import Task, by_kernel, kernel_settings
from lissom.tuning.variants import KernelInfo, Variant, VariantExecutable
from lissom.tuning_file.applying import usable
from lissom.tuning_file.records import Subject, Trial, Verdict

_MIN_ROUNDS = 10
_SHARE_OF_SEARCH, _MIN_SECONDS, _MAX_SECONDS = 0.04, 0.5, 12
"""The time for comparing kernels, and the same again for comparing whole models."""
_KERNEL_RISK, _MODEL_RISK = 0.15, 0.05
_MAX_WINNING_RATIO = 0.985
_MAX_SAMPLE_RATIO = 1.02
"""A winner may be this much slower on one sample, if it is faster on all of them together."""
_TURN_MS = 15
_LAYER_ROUNDS, _LAYER_SECONDS = 7, 0.5
_CHECK_SETTING = json.dumps({"check": "the whole model"})


@dataclass(frozen=True)
class ValidationResult:
    winner: Variant
    before: float
    after: float
    profile: Profile
    index: int
    """The winner's, among the profile's variants. The untuned model is the first."""
    notes: list[str]


class FinalValidation:
    def __init__(self, context: TuningContext, settings: Mapping[str, str]) -> None:
        """`settings` has the threads and sizes of each kernel and choice that is reached."""
        self._context, self._settings, self._notes = context, dict(settings), list[str]()
        self._earlier_winners = [
            x for x in context.records.verdicts() if x.trace and not context.records.is_faulty(x)
        ]
        self._compared: set[str] = set()
        share = _SHARE_OF_SEARCH * context.budget.elapsed
        self._seconds = min(max(share, _MIN_SECONDS), _MAX_SECONDS)

    def run(self, algorithms: Mapping[str, str], tasks: Sequence[Task]) -> ValidationResult:
        """Picks the best of the untuned, the earlier and the new variant. Writes the verdicts."""
        context, earlier = self._context, self._earlier_variant()
        new = self._best_kernels(algorithms, tasks)
        variants, compiled = self._checked(Variant(), [new] if earlier == new else [new, earlier])
        times = context.session.retry(lambda: self._time_models(compiled))
        ratios = [_ratio(each, times[0], _MODEL_RISK) for each in times]
        # The earlier variant has passed the sign test once, so its median only has to stay ahead.
        winners = [
            n
            for n, ratio in enumerate(ratios)
            if n and ratio and (ratio.median if variants[n] == earlier else ratio.high) < 1
        ]
        medians = [ratio.median if ratio else 1.0 for ratio in ratios]
        index = min(winners, key=medians.__getitem__, default=0)
        if not index:
            self._notes.append("Nothing beat the untuned model in validation, so it stays.")
        before = float(np.median(times[0], axis=1).mean())
        after = before * medians[index] if index else before
        profile = context.profile(compiled, _LAYER_ROUNDS, _LAYER_SECONDS)
        self._write_verdicts(variants[index], [earlier.algorithms, algorithms])
        return ValidationResult(variants[index], before, after, profile, index, self._notes)

    def _earlier_variant(self) -> Variant:
        """The winners of earlier runs with these threads and sizes."""
        context, compiler = self._context, self._context.compiler
        winners = {(x.subject, x.setting): x.trace for x in self._earlier_winners}

        def winner(subject: Subject) -> str | None:
            return winners.get((subject, self._settings[subject.kernel]))

        algorithms = {
            subject: option
            for subject, (first, *_) in compiler.choices.items()
            for option in first.options[1:]
            if subject in self._settings
            and winner(context.subject_of_choice(subject)) == json.dumps(option)
        }
        kernels = self._kernels_with_winners(algorithms)
        if algorithms and any(x.fingerprint not in self._settings for x in kernels):
            profile = context.profile(compiler.compile([Variant(algorithms)]), 1, 0)
            self._settings = kernel_settings(context, profile) | self._settings
        traces = {
            x.fingerprint: trace
            for x in kernels
            if x.fingerprint in self._settings
            and (trace := winner(context.subject(x)))
            and usable(x.definition, trace)
        }
        self._compared |= {*algorithms, *traces}
        return Variant(algorithms, traces)

    def _kernels_with_winners(self, algorithms: Mapping[str, str]) -> set[KernelInfo]:
        won = {x.subject.kernel for x in self._earlier_winners}
        return {x for x in self._context.compiler.kernels(algorithms) if x.fingerprint in won}

    def _finalists(
        self, algorithms: Mapping[str, str], tasks: Sequence[Task]
    ) -> dict[str, list[str]]:
        """By kernel: its best trials, and its earlier winners with any threads and sizes."""
        finalists = {task.kernel.fingerprint: task.finalists() for task in tasks}
        for kernel in self._kernels_with_winners(algorithms):
            if (key := kernel.fingerprint) in self._settings:
                subject = self._context.subject(kernel)
                won = [x.trace for x in self._earlier_winners if x.subject == subject]
                valid = [x for x in won if x and usable(kernel.definition, x)]
                finalists[key] = list(dict.fromkeys([*finalists.get(key, []), *valid]))
        self._compared |= {key for key, traces in finalists.items() if traces}
        return finalists

    def _best_kernels(self, algorithms: Mapping[str, str], tasks: Sequence[Task]) -> Variant:
        """Picks each kernel's fastest finalist. Variant n uses every kernel's n-th finalist."""
        finalists = self._finalists(algorithms, tasks)
        variants = [
            Variant(algorithms, {key: each[n] for key, each in finalists.items() if n < len(each)})
            for n in range(max(map(len, finalists.values()), default=0))
        ]
        if not variants:
            return Variant(algorithms)
        variants, compiled = self._checked(Variant(algorithms), variants)
        profile = self._context.profile(compiled, _MIN_ROUNDS, self._seconds * (len(variants) > 1))
        defaults, *others = map(by_kernel, compiled.sites)
        winners = {}
        for key in sorted(finalists.keys() & defaults.keys()):
            theirs, medians = profile.seconds(defaults[key]), {}
            for variant, sites in zip(variants[1:], others, strict=True):
                if key in variant.traces:
                    ratio = _ratio(profile.seconds(sites[key]), theirs, _KERNEL_RISK)
                    if ratio and ratio.high < 1 and ratio.median < _MAX_WINNING_RATIO:
                        medians[variant.traces[key]] = ratio.median
            if medians:
                winners[key] = min(medians, key=medians.__getitem__)
        return Variant(algorithms, winners)

    def _checked(
        self, base: Variant, others: Sequence[Variant]
    ) -> tuple[list[Variant], VariantExecutable]:
        """Compiles `base` and `others`, without the kernels or variants that change its outputs."""
        for attempt in itertools.count():
            variants = [base, *(x for x in others if x and x != base)]
            compiled = self._context.compiler.compile(variants)
            checker, others = OutputChecker(self._context, compiled), variants[1:]
            mismatches = [checker.mismatch(n) for n in range(1, len(variants))]
            if not any(mismatches):
                break
            notes = (f"Some finalists were dropped: {x}." for x in mismatches if x)
            self._notes = list(dict.fromkeys([*self._notes, *notes]))
            others = [
                (base if attempt else self._without_wrong_kernels(x) or base) if mismatch else x
                for x, mismatch in zip(others, mismatches, strict=True)
            ]
        return variants, compiled

    def _without_wrong_kernels(self, variant: Variant) -> Variant | None:
        """Checks each trace alone. None if all pass, as when a fault is intermittent."""
        context, algorithms, traces = self._context, variant.algorithms, dict(variant.traces)
        kernels = {x.fingerprint: x for x in context.compiler.kernels(algorithms)}
        keys = [key for key in traces if key in kernels]
        alone = [Variant(algorithms, {key: traces[key]}) for key in keys]
        checker = OutputChecker(context, context.compiler.compile([Variant(algorithms), *alone]))
        for index, key in enumerate(keys, 1):
            if mismatch := checker.mismatch(index):
                trial = Trial(traces.pop(key), Status.WRONG, None, mismatch)
                context.records.add(context.subject(kernels[key]), _CHECK_SETTING, trial)
        return Variant(algorithms, traces) if traces != variant.traces else None

    def _time_models(self, compiled: VariantExecutable) -> list[list[Array]]:
        """Seconds by variant, sample and round."""
        session, samples = self._context.session, self._context.samples
        timers = [x for inputs in samples for x in session.timers(compiled, inputs, _TURN_MS)]
        count = len(compiled.functions)
        order = partial(shuffled, group_size=count)
        rounds = take_turns(timers, _MIN_ROUNDS, seconds=self._seconds * (count > 1), order=order)
        return list(map(list, np.reshape(list(rounds), (-1, len(samples), count)).T))

    def _write_verdicts(self, winner: Variant, graphs: Sequence[Mapping[str, str]]) -> None:
        """Only what was measured with these threads and sizes gets a verdict."""
        context, records = self._context, self._context.records
        known = self._settings.keys() & {x.kernel for x in records.subjects()} | self._compared
        traces = {
            context.subject(x): winner.traces.get(x.fingerprint)
            for algorithms in ({}, *graphs)
            for x in context.compiler.kernels(algorithms)
            if x.fingerprint in known
        }
        for subject in context.compiler.choices.keys() & known:
            option = winner.algorithms.get(subject)
            traces[context.subject_of_choice(subject)] = json.dumps(option) if option else None
        verdicts = [
            Verdict(x, self._settings[x.kernel], trace)
            for x, trace in traces.items()
            if x.kernel in self._compared or records.trials(x, self._settings[x.kernel])
        ]
        records.set_verdicts(verdicts)


def _ratio(ours: Sequence[Array], theirs: Sequence[Array], risk: float) -> Ratio | None:
    """Our time over theirs, on all samples together. None if any one sample is clearly slower."""
    for mine, other in zip(ours, theirs, strict=True):
        if np.median(paired_ratios([mine], [other])) > _MAX_SAMPLE_RATIO:
            return None
    return Ratio.of(paired_ratios(ours, theirs), risk)
