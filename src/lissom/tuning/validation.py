"""The last race, which alone decides what `compile` applies.

The best of many noisy trials looks better than it is, and a kernel may behave otherwise among its
neighbours. So the finalists are timed afresh inside the model, and the winners together then have
to give the untuned model's outputs, and to beat it.
"""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.measure.statistics import Ratio
from lissom.profiling.call_site_times import Heat
from lissom.profiling.kernel_benchmark import Status
from lissom.runtime.inputs import Array
from lissom.tuning.context import TuningContext, paired_ratios, seconds_of
from lissom.tuning.output_check import OutputChecker
from lissom.tuning.tasks import Task, by_kernel, kernel_settings
from lissom.tuning.variants import Kernel, Variant, VariantExecutable
from lissom.tuning_file.applying import usable
from lissom.tuning_file.records import Subject, Trial, Verdict

_FEWEST_ROUNDS = 10
_SHARE_OF_SEARCH, _LEAST_SECONDS, _MOST_SECONDS = 0.04, 0.5, 12
"""For the heats, and again for the final."""
_KERNEL_RISK, _MODEL_RISK = 0.15, 0.05
_WORTHWHILE = 0.985
_TOLERATED = 1.02
"""On one sample, for a gain over all."""
_TURN_MS = 15
_LAYER_ROUNDS, _LAYER_SECONDS = 7, 0.5
_CHECK_SETTING = json.dumps({"check": "the whole model"})


@dataclass(frozen=True)
class Result:
    plan: Variant
    before: float
    after: float
    lineup: VariantExecutable
    place: int
    """Of `plan` in the lineup, whose first is the untuned model."""
    heats: list[Heat]
    notes: list[str]


class Race:
    def __init__(self, context: TuningContext, settings: Mapping[str, str]) -> None:
        """`settings` has the threads and sizes of each kernel and choice that is reached."""
        self._context, self._settings, self._notes = context, dict(settings), list[str]()
        self._winners = [
            x for x in context.records.verdicts() if x.trace and not context.records.is_faulty(x)
        ]
        self._raced: set[str] = set()
        share = _SHARE_OF_SEARCH * context.budget.elapsed
        self._seconds = min(max(share, _LEAST_SECONDS), _MOST_SECONDS)

    def run(self, algorithms: Mapping[str, str], tasks: Sequence[Task]) -> Result:
        """Writes the verdicts."""
        context, holder = self._context, self._title_holder()
        challenger = self._heats(algorithms, tasks)
        plans, lineup = self._sound(Variant(), [challenger, *[holder] * (holder != challenger)])
        times = context.station.persist(lambda: self._final(lineup))
        ratios = [_ratio(each, times[0], _MODEL_RISK) for each in times]
        # What won before has been proved once, and need only stay ahead.
        winners = [
            n
            for n, ratio in enumerate(ratios)
            if n and ratio and (ratio.median if plans[n] == holder else ratio.high) < 1
        ]
        medians = [ratio.median if ratio else 1.0 for ratio in ratios]
        place = min(winners, key=medians.__getitem__, default=0)
        if not place:
            self._notes.append("Nothing beat the untuned model in the last race, so it stays.")
        before = float(np.median(times[0], axis=1).mean())
        after = before * medians[place] if place else before
        heats = context.heats(lineup, _LAYER_ROUNDS, _LAYER_SECONDS)
        result = Result(plans[place], before, after, lineup, place, heats, self._notes)
        self._write(result.plan, [holder.algorithms, algorithms])
        return result

    def _title_holder(self) -> Variant:
        """What has won before with these threads and sizes."""
        context, compiler = self._context, self._context.compiler
        winners = {(x.subject, x.setting): x.trace for x in self._winners}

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
            lineup = compiler.lineup([Variant(algorithms)])
            found = kernel_settings(context, lineup, context.heats(lineup, 1, 0))
            self._settings = found | self._settings
        traces = {
            x.fingerprint: trace
            for x in kernels
            if x.fingerprint in self._settings
            and (trace := winner(context.subject(x)))
            and usable(x.definition, trace)
        }
        self._raced |= {*algorithms, *traces}
        return Variant(algorithms, traces)

    def _kernels_with_winners(self, algorithms: Mapping[str, str]) -> set[Kernel]:
        won = {x.subject.kernel for x in self._winners}
        return {x for x in self._context.compiler.kernels(algorithms) if x.fingerprint in won}

    def _finalists(
        self, algorithms: Mapping[str, str], tasks: Sequence[Task]
    ) -> dict[str, list[str]]:
        """By kernel: its best trials, and what has won before with any threads and sizes."""
        finalists = {task.kernel.fingerprint: task.finalists() for task in tasks}
        for kernel in self._kernels_with_winners(algorithms):
            if (key := kernel.fingerprint) in self._settings:
                subject = self._context.subject(kernel)
                won = [x.trace for x in self._winners if x.subject == subject]
                sound = [x for x in won if x and usable(kernel.definition, x)]
                finalists[key] = list(dict.fromkeys([*finalists.get(key, []), *sound]))
        self._raced |= {key for key, traces in finalists.items() if traces}
        return finalists

    def _heats(self, algorithms: Mapping[str, str], tasks: Sequence[Task]) -> Variant:
        """The n-th finalists of all kernels run in one plan."""
        finalists = self._finalists(algorithms, tasks)
        plans = [
            Variant(algorithms, {key: each[n] for key, each in finalists.items() if n < len(each)})
            for n in range(max(map(len, finalists.values()), default=0))
        ]
        if not plans:
            return Variant(algorithms)
        plans, lineup = self._sound(Variant(algorithms), plans)
        heats = self._context.heats(lineup, _FEWEST_ROUNDS, self._seconds * (len(plans) > 1))
        defaults, *others = map(by_kernel, lineup.sites)
        winners = {}
        for key in sorted(finalists.keys() & defaults.keys()):
            theirs, medians = [seconds_of(x, defaults[key]) for x in heats], {}
            for plan, sites in zip(plans[1:], others, strict=True):
                if key in plan.traces:
                    ratio = _ratio([seconds_of(x, sites[key]) for x in heats], theirs, _KERNEL_RISK)
                    if ratio and ratio.high < 1 and ratio.median < _WORTHWHILE:
                        medians[plan.traces[key]] = ratio.median
            if medians:
                winners[key] = min(medians, key=medians.__getitem__)
        return Variant(algorithms, winners)

    def _sound(
        self, base: Variant, contenders: Sequence[Variant]
    ) -> tuple[list[Variant], VariantExecutable]:
        """`base`, and the contenders without what changes its outputs."""
        for attempt in itertools.count():
            plans = [base, *(plan for plan in contenders if plan and plan != base)]
            lineup = self._context.compiler.lineup(plans)
            checker, contenders = OutputChecker(self._context, lineup), plans[1:]
            objections = [checker.objection(n) for n in range(1, len(plans))]
            if not any(objections):
                break
            for note in (f"Some finalists were dropped: {x}." for x in objections if x):
                self._notes += [note] * (note not in self._notes)
            contenders = [
                (base if attempt else self._without_culprits(plan) or base) if objection else plan
                for plan, objection in zip(contenders, objections, strict=True)
            ]
        return plans, lineup

    def _without_culprits(self, plan: Variant) -> Variant | None:
        """None if no kernel is wrong by itself. One may be wrong only at times."""
        context, traces = self._context, dict(plan.traces)
        kernels = {x.fingerprint: x for x in context.compiler.kernels(plan.algorithms)}
        keys = [key for key in traces if key in kernels]
        alone = [Variant(plan.algorithms, {key: traces[key]}) for key in keys]
        checker = OutputChecker(
            context, context.compiler.lineup([Variant(plan.algorithms), *alone])
        )
        for number, key in enumerate(keys, 1):
            if objection := checker.objection(number):
                trial = Trial(traces.pop(key), Status.WRONG, None, objection)
                context.records.add(context.subject(kernels[key]), _CHECK_SETTING, trial)
        return Variant(plan.algorithms, traces) if traces != plan.traces else None

    def _final(self, lineup: VariantExecutable) -> list[list[Array]]:
        """Seconds by plan, sample and round."""
        context, count = self._context, len(lineup.functions)
        timers = [context.station.timer(lineup, inputs, _TURN_MS) for inputs in context.samples]
        deadline = time.monotonic() + self._seconds * (count > 1)
        rounds: list[Array] = []
        rng = np.random.default_rng(0)
        while len(rounds) < _FEWEST_ROUNDS or time.monotonic() < deadline:
            rounds.append(np.zeros((count, len(timers))))
            for sample, timer in enumerate(timers):
                for plan in rng.permutation(count):
                    rounds[-1][plan, sample] = timer(plan)
        return [list(by_sample) for by_sample in np.stack(rounds, axis=-1)]

    def _write(self, winner: Variant, graphs: Sequence[Mapping[str, str]]) -> None:
        """Only what was measured with these threads and sizes gets a verdict."""
        context, records = self._context, self._context.records
        known = self._settings.keys() & {x.kernel for x in records.subjects()} | self._raced
        traces = {
            context.subject(x): winner.traces.get(x.fingerprint)
            for algorithms in ({}, *graphs)
            for x in context.compiler.kernels(algorithms)
            if x.fingerprint in known
        }
        for subject in context.compiler.choices.keys() & known:
            option = winner.algorithms.get(subject)
            traces[context.subject_of_choice(subject)] = json.dumps(option) if option else None
        verdicts = [Verdict(x, self._settings[x.kernel], trace) for x, trace in traces.items()]
        records.set_verdicts(
            [
                x
                for x in verdicts
                if x.subject.kernel in self._raced or records.trials(x.subject, x.setting)
            ]
        )


def _ratio(ours: Sequence[Array], theirs: Sequence[Array], risk: float) -> Ratio | None:
    """None if a sample would pay for the others' gain."""
    for mine, other in zip(ours, theirs, strict=True):
        if np.median(paired_ratios([mine], [other])) > _TOLERATED:
            return None
    return Ratio.of(paired_ratios(ours, theirs), risk)
