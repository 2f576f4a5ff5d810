"""Compares the outputs, and if they are wrong, looks for the first value that is."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from lissom.errors import InputError
from lissom.measure.comparison import relative_error
from lissom.measure.engines import Inputs
from lissom.profiling.intermediates import Array, following
from lissom.profiling.sites import SiteDetails, read_sites
from lissom.rpc.machine import RemoteVirtualMachine
from lissom.runtime.executable import Executable
from lissom.runtime.signature import signature
from lissom.runtime.tensor import Tensor
from lissom.runtime.vm import VirtualMachine
from lissom.verification.references import Histories, Reference

_TOLERANCES = {"f32": 1e-4, "bf16": 5e-2, "int8": 1e-1, "int4": 5e-1}
"""By the coarsest precision among the kernels."""
_NARROW_STEPS = 8
"""The tolerance of a float with fewer bits, in its own rounding steps."""


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    """The largest difference, over the reference's largest magnitude."""
    tolerance: float
    has_nan: bool

    @property
    def diverges(self) -> bool:
        return self.error > self.tolerance


@dataclass(frozen=True)
class Cost:
    """What a lower precision has done to an output. A row is a line along its last axis."""

    name: str
    rms_error: float
    """Over the reference's root mean square."""
    least_cosine: float
    """Between a row and the reference's."""
    same_maximum: float
    """The share of rows whose greatest element is where the reference has it."""

    @classmethod
    def of(cls, name: str, array: Array, expected: Array) -> "Cost":
        ours, theirs = (
            np.nan_to_num(np.atleast_2d(x).astype(np.float64), posinf=0, neginf=0)
            for x in (array, expected)
        )
        lengths = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
        products, are_equal = (ours * theirs).sum(-1), (ours == theirs).all(-1)
        return cls(
            name,
            float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)),
            float(np.divide(products, lengths, out=1.0 * are_equal, where=lengths > 0).min()),
            float((ours.argmax(-1) == theirs.argmax(-1)).mean()),
        )


@dataclass(frozen=True)
class Culprit:
    value: Comparison
    node: str | None
    kernel: str | None
    """None if it comes out of a loop, a branch or a call, and was seen where it is read."""
    suspects: tuple[str, ...]
    """The other nodes of the kernel, unless the fault is known to be `node`'s own."""


@dataclass(frozen=True)
class Verdict:
    outputs: list[Comparison]
    compared: int = 0
    """How many values inside the model were right before the culprit."""
    culprit: Culprit | None = None
    precision: str = "f32"
    costs: Sequence[Cost] = ()

    @property
    def passed(self) -> bool:
        return not any(output.diverges or output.has_nan for output in self.outputs)

    @property
    def names_a_kernel(self) -> bool:
        return self.culprit is not None and self.culprit.kernel is not None


def precision_of(exe: Executable) -> str:
    used = {site.precision for site in read_sites(exe._module)}
    return max(used & _TOLERANCES.keys(), key=_TOLERANCES.__getitem__, default="f32")


def _are_alike(array: Array, expected: object) -> bool:
    """Whether they are floats of one shape, and not empty."""
    is_shaped = isinstance(expected, np.ndarray) and expected.shape == array.shape
    return is_shaped and array.size > 0 and not _is_integer(array)


def _is_integer(array: Array) -> bool:
    return array.dtype.kind in "biu" or "int" in array.dtype.name


@dataclass(frozen=True)
class Verifier:
    reference: Reference
    producers: Mapping[str, str]
    load: Callable[[Executable], VirtualMachine | RemoteVirtualMachine]
    function: str = "main"
    tolerance: float | None = None
    precision: str = "f32"

    def verify(
        self, exe: Executable, inputs: Inputs, unfused: Callable[[], Executable] | None = None
    ) -> Verdict:
        """`unfused` compiles the same model without fusion, to tell a kernel's nodes apart."""
        vm, sites = self.load(exe), read_sites(exe._module)
        names = [result.name for result in signature(exe, self.function).results]
        results = vm.invoke(self.function, inputs)
        results = (results,) if len(names) == 1 else results or ()
        if not all(isinstance(result, Tensor) for result in results):
            raise InputError("only a function that gives tensors can be verified")
        expected = self.reference(inputs, ())
        if missing := [name for name in names if name not in expected]:
            raise InputError(f"the reference has no output {missing[0]!r}: is it the same model?")
        outputs = [
            (name, x.numpy(), expected[name][0]) for name, x in zip(names, results, strict=True)
        ]
        costs = [Cost.of(*x) for x in outputs if self.precision != "f32" and _are_alike(*x[1:])]
        verdict = Verdict(
            [self._compare(*x) for x in outputs], precision=self.precision, costs=costs
        )
        if verdict.passed:
            return verdict

        # Where the reference agrees on the NaN, the model or its inputs are at fault.
        diverges = any(output.diverges for output in verdict.outputs)
        is_wrong = operator.attrgetter("diverges" if diverges else "has_nan")
        expected = self.reference(
            inputs, {x for site in sites for x in (*site.values, *site.fused)}
        )
        right, wrong = self._search(vm, sites, inputs, expected, is_wrong)
        culprit = None
        if wrong is not None:
            culprit = self._blame(*wrong, inputs, expected, unfused, diverges=diverges)
        return dataclasses.replace(verdict, compared=right, culprit=culprit)

    def _blame(
        self,
        site: SiteDetails,
        value: Comparison,
        inputs: Inputs,
        expected: Histories,
        unfused: Callable[[], Executable] | None,
        *,
        diverges: bool,
    ) -> Culprit:
        """Looks inside the kernel, by a build without fusion or, for a NaN, by the reference."""
        if site.reads(value.name):
            return Culprit(value, self.producers.get(value.name), None, ())
        names = [x for x in (*site.fused, *site.values) if x in expected and not site.reads(x)]
        found = None
        if not diverges:
            iterations = itertools.zip_longest(*(expected[name] for name in names))
            pairs = (pair for arrays in iterations for pair in zip(names, arrays, strict=True))
            seen = (self._compare(name, x, x) for name, x in pairs if x is not None)
            found = next((x for x in seen if x.has_nan), value)
        elif unfused is not None and site.fused:
            exe, inner = unfused(), {name: expected[name] for name in names}
            vm, sites = self.load(exe), read_sites(exe._module)
            _, wrong = self._search(vm, sites, inputs, inner, operator.attrgetter("diverges"))
            found = wrong[1] if wrong else None
        node = self.producers.get((found or value).name)
        suspects = () if found else tuple(x for x in site.nodes if x != node)
        return Culprit(found or value, node, site.kernel, suspects)

    def _search(
        self,
        vm: VirtualMachine | RemoteVirtualMachine,
        sites: list[SiteDetails],
        inputs: Inputs,
        expected: Histories,
        is_wrong: Callable[[Comparison], bool],
    ) -> tuple[int, tuple[SiteDetails, Comparison] | None]:
        """The first wrong value in running order, and how many names were right until then."""
        positions: dict[str, int] = {}
        wrong = None

        def visit(site: int, name: str, array: Array) -> bool:
            nonlocal wrong
            value = self._follow(name, array, expected[name], positions)
            if value is not None and is_wrong(value):
                positions.pop(name, None)
                wrong = sites[site], value
            return wrong is None

        if isinstance(vm, VirtualMachine):
            vm[self.function]._entry.observe((inputs,), {}, following(sites, expected, visit))
        else:
            all(itertools.starmap(visit, vm._history(self.function, inputs, list(expected))))
        return len(positions), wrong

    def _follow(
        self, name: str, array: Array, history: Sequence[Array], positions: dict[str, int]
    ) -> Comparison | None:
        """Compares with the reference's next iteration, if it has one, and moves on in it.

        Kernels may show one iteration twice, or skip some, so the last and later ones match too.
        """
        start = positions.get(name, -1) + 1
        nearest = None
        for position in itertools.chain(
            range(start, min(start + 1, len(history))),
            range(max(start - 1, 0), start),
            range(start + 1, len(history)),
        ):
            value = self._compare(name, array, history[position])
            if not value.diverges:
                positions[name] = position
                return value
            nearest = nearest or value
        return nearest if start < len(history) else None

    def _compare(self, name: str, array: Array, expected: Array) -> Comparison:
        is_integer = _is_integer(array)
        if not isinstance(expected, np.ndarray | np.generic):
            return Comparison(name, math.inf, 0, False)
        error, tolerance = relative_error([array], [np.asarray(expected)]), self.tolerance
        if is_integer and not error and not np.array_equal(array, expected):
            error = float(np.finfo(np.float64).eps)  # too close for float64 to tell
        if is_integer and self.precision != "f32" and 0 < error < math.inf:
            # Rounding tips some decisions, such as an ArgMax's, so their share is what counts.
            error = float(np.mean(array != expected))
            tolerance = _TOLERANCES[self.precision] if tolerance is None else tolerance
        if tolerance is None:
            steps = 0 if is_integer else _NARROW_STEPS * float(ml_dtypes.finfo(array.dtype).eps)
            tolerance = steps and max(steps, _TOLERANCES[self.precision])
        return Comparison(name, error, tolerance, bool((array != array).any()))
