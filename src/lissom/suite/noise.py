"""What a run's turns say about its true time. Noise only adds to a time, and comes in spells."""

from lissom.suite.results import RunResult

AGREEING_TURNS = 5
"""So many turns have to bear out a best time."""
_AGREEMENT = 1.03
_MOST_STOLEN = 0.04


def fastest_times(run: RunResult) -> list[float]:
    """The fastest time of each turn."""
    return [turn.fastest_seconds for turn in run.turns]


def bounds(run: RunResult) -> tuple[float, float]:
    """The best time, which may be luck, and the one that enough turns have reached."""
    times = sorted(fastest_times(run))[:AGREEING_TURNS]
    return times[0], times[-1]


def is_settled(run: RunResult) -> bool:
    """Whether more turns are unlikely to find a better time."""
    limit = _AGREEMENT * min(fastest_times(run))
    calm = (turn for turn in run.turns if turn.stolen_share <= _MOST_STOLEN)
    return sum(turn.fastest_seconds <= limit for turn in calm) >= AGREEING_TURNS
