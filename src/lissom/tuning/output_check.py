"""Checks the outputs of a model's variants against those of the first, the baseline."""

from __future__ import annotations

import contextlib
import math
import time
from functools import partial

from lissom.errors import ExecutionError, InputError
from lissom.measure.comparison import relative_error
from lissom.measure.leaves import arrays_in
from lissom.measure.tolerances import between_schedules
from lissom.rpc.errors import SessionCrashError
from lissom.runtime.function import Positional
from lissom.runtime.inputs import Array
from lissom.tuning.context import TuningContext
from lissom.tuning.variants import VariantExecutable


class OutputChecker:
    def __init__(self, context: TuningContext, compiled: VariantExecutable) -> None:
        self._session, self._compiled = context.session, compiled
        context.session.retry(partial(context.session.machine, compiled))
        self._usual, start = math.inf, time.monotonic()
        self._cases = [self._case(inputs) for inputs in context.samples]
        self._usual = time.monotonic() - start
        for inputs in context.other_inputs:
            with contextlib.suppress(ExecutionError, InputError):
                self._cases.append(self._case(inputs))

    def mismatch(self, index: int) -> str | None:
        """How the variant of that index differs from the baseline, or None."""
        for inputs, expected, is_deterministic in self._cases:
            try:
                outputs = self._outputs(index, inputs)
            except (ExecutionError, SessionCrashError) as error:
                return str(error)
            if len(outputs) != len(expected) and all(is_deterministic):
                return "the model's result has another structure"
            for ours, theirs, is_compared in zip(outputs, expected, is_deterministic, strict=False):
                difference = relative_error([ours], [theirs]) if is_compared else 0
                if difference > between_schedules(theirs.dtype):
                    amount = "" if math.isinf(difference) else f" by {difference:.1e}"
                    return f"the model's output differs{amount}"
        return None

    def _case(self, inputs: Positional) -> tuple[Positional, list[Array], list[bool]]:
        """Runs the baseline twice. An output that changes is random, and is not compared."""
        first, second = (self._outputs(0, inputs) for _ in range(2))
        is_deterministic = [
            len(first) == len(second) and relative_error([x], [second[n]]) == 0
            for n, x in enumerate(first)
        ]
        return inputs, first, is_deterministic

    def _outputs(self, index: int, inputs: Positional) -> list[Array]:
        """A lost device is retried. A crash is not, since the variant may have caused it."""
        run = partial(self._session.run, self._compiled, index, inputs, self._usual)
        return arrays_in(self._session.retry(run, unless=(SessionCrashError,)))
