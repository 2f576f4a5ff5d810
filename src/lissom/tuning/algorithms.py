"""Tries the alternatives wherever a pass chose an algorithm by an estimate.

An algorithm changes weights and neighbouring kernels too, so it is timed inside the whole model.
All open choices move to their next option at once, and each is judged by its own nodes' time.
"""

from __future__ import annotations

import json

import numpy as np

from lissom.measure.statistics import paired_ratios
from lissom.profiling.kernel_benchmark import Status
from lissom.tuning.context import Profile, TuningContext
from lissom.tuning.output_check import OutputChecker
from lissom.tuning.variants import KernelSite, Variant, VariantExecutable
from lissom.tuning_file.records import Trial

_ALTERNATIVES = 4
_SHARE_OF_BUDGET = 0.25
_MAX_WINNING_RATIO = 0.95
_ROUNDS, _SECONDS = 9, 0.7


def choice_settings(context: TuningContext, untuned: Profile) -> dict[str, str]:
    """The threads and sizes of each choice that the samples reach, by subject."""
    settings, times = {}, untuned.by_sample
    for subject, choices in context.compiler.choices.items():
        numbers = [site.number for site in _sites(context, subject, untuned.compiled)[0]]
        is_called = any(x.calls[number] for number in numbers for x in times)
        if is_called or not all(choice.nodes for choice in choices):
            settings[subject] = context.setting({x.sizes[n] for n in numbers for x in times})
    return settings


def choose_algorithms(context: TuningContext, untuned: Profile) -> dict[str, str]:
    """The algorithms that beat their defaults, by subject. Trials of earlier runs count too."""
    budget, settings = context.budget, choice_settings(context, untuned)
    choices = {subject: context.compiler.choices[subject] for subject in settings}

    def tried(subject: str) -> dict[str, float | None]:
        trials = context.records.trials(context.subject_of_choice(subject), settings[subject])
        ratios = {trial.trace: trial.ratio for trial in trials.values()}
        options = choices[subject][0].options[1:]
        return {x: ratios[json.dumps(x)] for x in options if json.dumps(x) in ratios}

    setup = last = budget.elapsed
    for rank in range(1, _ALTERNATIVES + 1):
        options = {
            subject: first.options[rank]
            for subject, (first, *_) in choices.items()
            if rank < len(first.options) and first.options[rank] not in tried(subject)
        }
        # A trial cannot be interrupted, and takes about as long as the last compilation.
        fits = budget.elapsed - setup + last < _SHARE_OF_BUDGET * budget.seconds
        fits &= budget.trials_done + 1 <= _SHARE_OF_BUDGET * budget.trials
        if options and fits:
            start = budget.elapsed
            for subject, trial in _try(context, options).items():
                context.records.add(context.subject_of_choice(subject), settings[subject], trial)
            budget.trials_done += 1
            last = budget.elapsed - start

    chosen = {}
    for subject in choices:
        better = {
            x: ratio for x, ratio in tried(subject).items() if ratio and ratio < _MAX_WINNING_RATIO
        }
        if better:
            chosen[subject] = min(better, key=better.__getitem__)
    return chosen


def _try(context: TuningContext, options: dict[str, str]) -> dict[str, Trial]:
    compiled = context.compiler.compile([Variant(), Variant(options)])
    if mismatch := OutputChecker(context, compiled).mismatch(1):
        return {
            key: Trial(json.dumps(x), Status.WRONG, None, mismatch) for key, x in options.items()
        }
    profile, trials = context.profile(compiled, _ROUNDS, _SECONDS), {}
    for subject, option in options.items():
        theirs, ours = map(profile.seconds, _sites(context, subject, compiled))
        ratio = float(np.median(paired_ratios(ours, theirs)))
        trials[subject] = Trial(json.dumps(option), Status.OK, ratio)
    return trials


def _sites(
    context: TuningContext, subject: str, compiled: VariantExecutable
) -> list[list[KernelSite]]:
    """For each variant, the sites of the choice's nodes and of all that is ever fused with them."""
    nodes = {node for choice in context.compiler.choices[subject] for node in choice.nodes}

    def touched() -> list[list[KernelSite]]:
        return [
            [x for x in each if not nodes.isdisjoint(x.node.origins)] for each in compiled.sites
        ]

    nodes |= {node for sites in touched() for site in sites for node in site.node.origins}
    return touched()
