"""Tries the algorithms that passes chose between by a guess.

An algorithm changes weights and neighbouring kernels too, so it is timed inside the whole model.
All open choices move to their next option at once, and each is judged by its own nodes' time.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from lissom.profiling.duel import Status
from lissom.profiling.heats import Heat
from lissom.tuning.agreement import Referee
from lissom.tuning.ground import Ground, paired_ratios, seconds_of
from lissom.tuning.lineup import Lineup, Plan, Site
from lissom.tuning_file.records import Trial

_ALTERNATIVES = 4
_SHARE_OF_BUDGET = 0.25
_WORTHWHILE = 0.95
_ROUNDS, _SECONDS = 9, 0.7


def choice_settings(ground: Ground, untuned: Lineup, heats: Sequence[Heat]) -> dict[str, str]:
    """The threads and sizes of each choice that the samples reach, by subject."""
    settings = {}
    for subject, choices in ground.workshop.choices.items():
        sites = _sites(ground, subject, untuned)[0]
        is_called = any(heat.calls[x.number] for x in sites for heat in heats)
        if is_called or not all(choice.nodes for choice in choices):
            settings[subject] = ground.setting({y.sizes[x.number] for x in sites for y in heats})
    return settings


def choose_algorithms(ground: Ground, untuned: Lineup, heats: Sequence[Heat]) -> dict[str, str]:
    """Those that beat their defaults, by subject. Earlier runs' trials count."""
    budget, settings = ground.budget, choice_settings(ground, untuned, heats)
    choices = {subject: ground.workshop.choices[subject] for subject in settings}

    def tried(subject: str) -> dict[str, float | None]:
        trials = ground.records.trials(ground.subject_of_choice(subject), settings[subject])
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
        # It cannot be cut short, and takes about as long as the last compilation.
        fits = budget.elapsed - setup + last < _SHARE_OF_BUDGET * budget.seconds
        fits &= budget.trials_done + 1 <= _SHARE_OF_BUDGET * budget.trials
        if options and fits:
            start = budget.elapsed
            for subject, trial in _try(ground, options).items():
                ground.records.add(ground.subject_of_choice(subject), settings[subject], trial)
            budget.trials_done += 1
            last = budget.elapsed - start

    chosen = {}
    for subject in choices:
        better = {x: ratio for x, ratio in tried(subject).items() if ratio and ratio < _WORTHWHILE}
        if better:
            chosen[subject] = min(better, key=better.__getitem__)
    return chosen


def _try(ground: Ground, options: dict[str, str]) -> dict[str, Trial]:
    lineup = ground.workshop.lineup([Plan(), Plan(options)])
    if objection := Referee(ground, lineup).objection(1):
        return {
            key: Trial(json.dumps(x), Status.WRONG, None, objection) for key, x in options.items()
        }
    heats, trials = ground.heats(lineup, _ROUNDS, _SECONDS), {}
    for subject, option in options.items():
        theirs, ours = (
            [seconds_of(heat, sites) for heat in heats] for sites in _sites(ground, subject, lineup)
        )
        ratio = float(np.median(paired_ratios(ours, theirs)))
        trials[subject] = Trial(json.dumps(option), Status.OK, ratio)
    return trials


def _sites(ground: Ground, subject: str, lineup: Lineup) -> list[list[Site]]:
    """In each plan: those of the choice's nodes, and of what any plan fuses with them."""
    nodes = {node for choice in ground.workshop.choices[subject] for node in choice.nodes}

    def touched() -> list[list[Site]]:
        return [[x for x in each if not nodes.isdisjoint(x.node.origins)] for each in lineup.sites]

    nodes |= {node for sites in touched() for site in sites for node in site.node.origins}
    return touched()
