"""Checks whole tuned models against the untuned one, which is the first of their lineup."""

from __future__ import annotations

import contextlib
import math
import time
from functools import partial

from lissom.errors import ExecutionError, InputError
from lissom.measure.comparison import relative_error
from lissom.measure.leaves import arrays_in
from lissom.profiling.kernel_benchmark import TOLERANCES
from lissom.rpc.errors import SessionCrashError
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.tuning.context import TuningContext
from lissom.tuning.variants import VariantExecutable


class OutputChecker:
    def __init__(self, context: TuningContext, lineup: VariantExecutable) -> None:
        self._station, self._lineup = context.station, lineup
        context.station.persist(partial(context.station.machine, lineup))
        self._usual, start = math.inf, time.monotonic()
        self._cases = [self._case(inputs) for inputs in context.samples]
        self._usual = time.monotonic() - start
        for inputs in context.other_inputs:
            with contextlib.suppress(ExecutionError, InputError):
                self._cases.append(self._case(inputs))

    def objection(self, plan: int) -> str | None:
        for inputs, expected, is_steady in self._cases:
            try:
                outputs = self._outputs(plan, inputs)
            except (ExecutionError, SessionCrashError) as error:
                return str(error)
            if len(outputs) != len(expected) and all(is_steady):
                return "the model's result has another structure"
            for ours, theirs, is_judged in zip(outputs, expected, is_steady, strict=False):
                error_of_ours = relative_error([ours], [theirs]) if is_judged else 0
                if error_of_ours > TOLERANCES.get(theirs.dtype.name, 0):
                    amount = "" if math.isinf(error_of_ours) else f" by {error_of_ours:.1e}"
                    return f"the model's output differs{amount}"
        return None

    def _case(self, inputs: Positional) -> tuple[Positional, list[Array], list[bool]]:
        """An output that is random differs from itself, and is not judged."""
        first, second = (self._outputs(0, inputs) for _ in range(2))
        is_steady = [
            len(first) == len(second) and relative_error([x], [second[n]]) == 0
            for n, x in enumerate(first)
        ]
        return inputs, first, is_steady

    def _outputs(self, plan: int, inputs: Positional) -> list[Array]:
        """A crash is no reason to try again, unlike a lost device."""
        run = partial(self._station.run, self._lineup, plan, inputs, self._usual)
        return arrays_in(self._station.persist(run, but=SessionCrashError))
