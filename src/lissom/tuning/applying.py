"""Answers the compiler's questions from a tuning file."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence

from lissom.compiler.codegen.opencl.target import GpuTarget
from lissom.compiler.codegen.platform import AnyTarget
from lissom.compiler.emit.kernels import by_rules
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.stage import Definition
from lissom.compiler.loop.subtotals import bounds_rounding
from lissom.compiler.passes.choices import Choice, by_guess
from lissom.compiler.schedule.stored import fingerprint, trace_from_json
from lissom.errors import CompileError, Error
from lissom.runtime.cpus import describe_host
from lissom.runtime.paths import PathLike
from lissom.tuning.records import Records, Subject, baseline_of

_UNKNOWN = "of another model, or of another version of Lissom"
_STALE = "stale, since the compiler has changed: tune again"
_UNRACED = "from a tuner that was stopped before its last race: tune again, even for 0 trials"


def replay(definition: Definition, trace: str) -> Schedule | None:
    """None if the trace is damaged, or does not fit."""
    with contextlib.suppress(CompileError, ValueError):
        return Schedule.plain(definition).apply(trace_from_json(json.loads(trace)))
    return None


def usable(definition: Definition, trace: str) -> Schedule | None:
    """As `replay`, and None too if it does not lower, or lets a long sum round badly."""
    if (schedule := replay(definition, trace)) and bounds_rounding(schedule):
        with contextlib.suppress(CompileError):
            lower(schedule)
            return schedule
    return None


class Tuned:
    """Only what won a last race is applied. The rest of the file gives `note` something to say."""

    def __init__(self, path: PathLike, targets: Sequence[AnyTarget]) -> None:
        self._path, self._targets = path, targets
        self._processor = describe_host()["processor"]
        try:
            with contextlib.closing(Records(path, create=False)) as records:
                self._verdicts = verdicts = records.verdicts()
                tried = records.subjects()
                self._faulty = {
                    x
                    for x, trace in verdicts.items()
                    if trace in records.faulty(x.kernel, x.target)
                }
        except Error as error:
            raise CompileError(str(error)) from None
        self._subjects: dict[str, list[Subject]] = defaultdict(list)
        for subject in (*tried, *verdicts):
            self._subjects[subject.kernel].append(subject)
        self._skipped = dict.fromkeys(
            (x.kernel for x, trace in verdicts.items() if trace), _UNKNOWN
        )

    def decide(self, choice: Choice) -> str:
        default = by_guess(choice)
        names = {self._winner(choice.subject, target, default) for target in self._targets}
        options = {json.dumps(option): option for option in choice.options}
        if len(names) > 1:
            self._skipped[choice.subject] = "not the same for all targets, which share weights"
        elif (name := names.pop()) in options:
            return options[name]
        elif name is not None:
            self._skipped[choice.subject] = _STALE
        return default

    def schedule(self, definition: Definition, target: AnyTarget) -> Schedule:
        kernel = fingerprint(definition)
        if kernel in self._subjects and (
            trace := self._winner(kernel, target, baseline_of(definition, target.name))
        ):
            if schedule := usable(definition, trace):
                return schedule
            self._skipped[kernel] = _STALE
        return by_rules(definition, target)

    def note(self) -> str | None:
        """After the compilation."""
        reasons = list(self._skipped.values())
        counts = [f"{reasons.count(reason)} {reason}" for reason in dict.fromkeys(reasons)]
        if not self._subjects:
            return f"'{self._path}' holds no records"
        return f"skipped kernels of '{self._path}': {'; '.join(counts)}" if counts else None

    def _winner(self, kernel: str, target: AnyTarget, baseline: str) -> str | None:
        known = self._subjects.get(kernel, [])
        if self._skipped.get(kernel) == _UNKNOWN:
            del self._skipped[kernel]
        own = [x for x in known if self._is_for(x, target)]
        fresh = [x for x in own if x.baseline == baseline]
        if raced := [x for x in fresh if x in self._verdicts]:
            if raced[-1] not in self._faulty:
                return self._verdicts[raced[-1]]
            self._skipped[kernel] = "whose winner has failed a trial since"
        elif own:
            self._skipped[kernel] = _UNRACED if fresh else _STALE
        elif known and not any(self._is_for(x, other) for x in known for other in self._targets):
            self._skipped[kernel] = f"tuned for {known[-1].target} on {known[-1].processor}"
        return None

    def _is_for(self, subject: Subject, target: AnyTarget) -> bool:
        """A target that is given by name may be meant for any processor."""
        if isinstance(target, GpuTarget):
            own = target.processor
        else:
            own = self._processor if target.is_host else None
        return subject.target == target.name and own in (None, subject.processor)
