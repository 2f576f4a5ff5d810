"""Estimates a run's time from repeated turns. Noise only adds time, and comes in bursts."""

from lissom.suite.results import RunResult

AGREEING_TURNS = 5
"""This many turns have to come close to a best time to confirm it."""
_AGREEMENT = 1.03
_MAX_STOLEN_SHARE = 0.04


def fastest_times(run: RunResult) -> list[float]:
    return [turn.fastest_seconds for turn in run.turns]


def bounds(run: RunResult) -> tuple[float, float]:
    """The best time, which may be luck, and the one that enough turns have reached."""
    times = sorted(fastest_times(run))[:AGREEING_TURNS]
    return times[0], times[-1]


def is_settled(run: RunResult) -> bool:
    """Whether more turns are unlikely to find a better time."""
    limit = _AGREEMENT * min(fastest_times(run))
    calm = (turn for turn in run.turns if turn.stolen_share <= _MAX_STOLEN_SHARE)
    return sum(turn.fastest_seconds <= limit for turn in calm) >= AGREEING_TURNS
