"""Gives the compiler the schedules and algorithms that a tuning file has chosen."""

from __future__ import annotations

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TYPE_CHECKING

from lissom.cache.keys import digest
from lissom.compiler.backends.backend import AnyBackend, Target
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.serialization import fingerprint, trace_from_json
from lissom.compiler.loop.stage import Definition
from lissom.compiler.loop.summation import has_bounded_rounding
from lissom.compiler.passes.choices import Choice, default_choice
from lissom.errors import CompileError, Error
from lissom.runtime.paths import PathLike
from lissom.tuning_file.records import Records, Subject, Verdict, baseline_of

if TYPE_CHECKING:
    from lissom.compiler.backends.platform import Platform

_UNKNOWN = "of another model, or of another version of Lissom"
_STALE = "stale, since the compiler has changed: tune again"
_NOT_VALIDATED = "from a tuner that stopped before its final validation: tune again, for 0 trials"
_DISPUTED = (
    "at other threads or sizes, where the verdict differs: give the threads with `lissom.Tuning` "
    "or --threads, and tune all sizes in one run"
)


@dataclass(frozen=True)
class Tuning:
    """For `compile(tuning=)`: a tuning file, and the threads that the model is to run with.

    Attributes:
        path: The tuning file.
        threads: A kernel that has verdicts for this many threads follows only those.
    """

    path: PathLike
    _: KW_ONLY
    threads: int

    def __post_init__(self) -> None:
        if not isinstance(self.threads, Integral) or self.threads < 1:
            raise Error(f"threads must be a positive integer, not {self.threads!r:.60}")

    def __fspath__(self) -> str:
        return os.fsdecode(self.path)


def replay(definition: Definition, trace: str) -> Schedule | None:
    """Applies a stored trace. None if it is damaged, or does not fit the kernel."""
    with contextlib.suppress(CompileError, ValueError):
        return Schedule.plain(definition).apply(trace_from_json(json.loads(trace)))
    return None


def usable(definition: Definition, trace: str) -> Schedule | None:
    """As `replay`, and None too if it does not lower, or lets a long sum round badly."""
    if (schedule := replay(definition, trace)) and has_bounded_rounding(schedule):
        with contextlib.suppress(CompileError):
            lower(schedule)
            return schedule
    return None


def tuning_digest(path: PathLike) -> bytes:
    """Covers all that a `TuningLookup` takes from the file."""
    return digest(repr((path, _read(path))))


def _read(path: PathLike) -> tuple[list[Verdict], list[Subject], list[Verdict]]:
    """The verdicts, the subjects of all trials, and the verdicts whose winner has failed since."""
    try:
        with contextlib.closing(Records(path, create=False)) as records:
            verdicts = records.verdicts()
            return verdicts, records.subjects(), [*filter(records.is_faulty, verdicts)]
    except Error as error:
        raise CompileError(str(error)) from None


class TuningLookup:
    """Applies only the winners of a final validation. `note` says what was skipped, and why."""

    def __init__(self, path: PathLike, platform: Platform) -> None:
        self._threads = path.threads if isinstance(path, Tuning) else None
        self._path, self._platform = path.path if isinstance(path, Tuning) else path, platform
        verdicts, tried, faulty = _read(path)
        self._faulty = set(faulty)
        self._subjects: dict[str, list[Subject]] = defaultdict(list)
        for subject in (*tried, *(x.subject for x in verdicts)):
            self._subjects[subject.kernel].append(subject)
        self._verdicts: dict[str, list[Verdict]] = defaultdict(list)
        for verdict in verdicts:
            self._verdicts[verdict.subject.kernel].append(verdict)
        self._skipped = dict.fromkeys((x.subject.kernel for x in verdicts if x.trace), _UNKNOWN)

    def decide(self, choice: Choice) -> str:
        default = default_choice(choice)
        names = {
            self._winner(choice.subject, target, default) for target in self._platform.main.targets
        }
        options = {json.dumps(option): option for option in choice.options}
        if len(names) > 1:
            self._skipped[choice.subject] = "not the same for all targets, which share weights"
        elif (name := names.pop()) in options:
            return options[name]
        elif name is not None:
            self._skipped[choice.subject] = _STALE
        return default

    def schedule(
        self, backend: AnyBackend, definition: Definition, target: Target
    ) -> Schedule | None:
        kernel = fingerprint(definition)
        if kernel in self._subjects and (
            trace := self._winner(kernel, target, baseline_of(backend, definition, target.name))
        ):
            if schedule := usable(definition, trace):
                return schedule
            self._skipped[kernel] = _STALE
        return None

    def note(self) -> str | None:
        """The warning to give once the compilation has ended, if any."""
        reasons = list(self._skipped.values())
        counts = [f"{reasons.count(reason)} {reason}" for reason in dict.fromkeys(reasons)]
        if not self._subjects:
            return f"'{self._path}' holds no records"
        return f"skipped kernels of '{self._path}': {'; '.join(counts)}" if counts else None

    def _winner(self, kernel: str, target: Target, baseline: str) -> str | None:
        known = self._subjects.get(kernel, [])
        if self._skipped.get(kernel) == _UNKNOWN:
            del self._skipped[kernel]
        own = [x for x in known if _is_for(x, target)]
        targets = [x for backend in self._platform.backends for x in backend.targets]
        fresh = [x for x in own if x.baseline == baseline]
        if verdicts := [x for x in self._verdicts[kernel] if x.subject in fresh]:
            return self._choose(kernel, verdicts)
        if own:
            self._skipped[kernel] = _NOT_VALIDATED if fresh else _STALE
        elif known and not any(_is_for(x, other) for x in known for other in targets):
            self._skipped[kernel] = f"tuned for {known[-1].target} on {known[-1].processor}"
        return None

    def _choose(self, kernel: str, verdicts: Sequence[Verdict]) -> str | None:
        """Picks one trace for all threads and sizes. A loss in one setting does not rule it out.

        The winner for the most threads is preferred, since it also runs well on fewer, whereas one
        for a single thread may not be parallel at all. Among equals, it is the latest.
        """
        verdicts = [x for x in verdicts if x.threads == self._threads] or verdicts
        # For a named target, a setting's latest verdict holds for all processors.
        latest = {x.setting: x for x in verdicts}
        verdicts = [x for x in verdicts if latest[x.setting] is x]
        if failed := self._faulty.intersection(verdicts):
            self._skipped[kernel] = "whose winner has failed a trial since"
        elif len({x.trace for x in verdicts}) > 1:
            self._skipped[kernel] = _DISPUTED
        winners = [x for x in reversed(verdicts) if x.trace and x not in failed]
        return max(winners, key=lambda x: x.threads).trace if winners else None


def _is_for(subject: Subject, target: Target) -> bool:
    """A target that is given by name may be meant for any processor."""
    return subject.target == target.name and target.processor in (None, subject.processor)
