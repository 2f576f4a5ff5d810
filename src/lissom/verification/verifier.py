"""Compares the outputs, and if they are wrong, looks for the first value that is."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.device_session import AnyVirtualMachine
from lissom.errors import InputError
from lissom.measure.comparison import ValueComparison, compare_value, is_integer
from lissom.measure.engines import Inputs
from lissom.measure.leaves import paired_results
from lissom.measure.tolerances import BY_PRECISION
from lissom.profiling.intermediates import visit_hook
from lissom.profiling.sites import SiteDetails, read_sites
from lissom.runtime.executable import Executable
from lissom.runtime.inputs import Array
from lissom.runtime.signature import signature
from lissom.runtime.tensor import Tensor
from lissom.runtime.vm import VirtualMachine
from lissom.verification.references import Histories, Reference


@dataclass(frozen=True)
class PrecisionCost:
    """What a lower precision has done to an output. A row is a line along its last axis."""

    name: str
    rms_error: float
    """Relative to the reference's root mean square."""
    least_cosine: float
    """The lowest cosine similarity between a row and the reference's."""
    same_maximum: float
    """The share of rows whose greatest element is where the reference has it."""

    @classmethod
    def of(cls, name: str, array: Array, expected: Array) -> "PrecisionCost":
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
class Fault:
    """The first wrong value, and the node and kernel that computed it."""

    value: ValueComparison
    node: str | None
    kernel: str | None
    """None if it comes out of a loop, a branch or a call, and was seen where it is read."""
    suspects: tuple[str, ...]
    """The other nodes of the kernel, unless the fault is known to be `node`'s own."""


@dataclass(frozen=True)
class Verification:
    outputs: list[ValueComparison]
    compared: int = 0
    """How many values inside the model were right before the first wrong one."""
    culprit: Fault | None = None
    precision: str = "f32"
    costs: Sequence[PrecisionCost] = ()

    @property
    def passed(self) -> bool:
        return not any(output.diverges or output.has_nan for output in self.outputs)

    @property
    def names_a_kernel(self) -> bool:
        return self.culprit is not None and self.culprit.kernel is not None


def precision_of(exe: Executable) -> str:
    """The lowest precision among its kernels."""
    used = {site.precision for site in read_sites(exe._module)}
    return max(used & BY_PRECISION.keys(), key=BY_PRECISION.__getitem__, default="f32")


def _are_comparable_floats(array: Array, expected: object) -> bool:
    is_shaped = isinstance(expected, np.ndarray) and expected.shape == array.shape
    return is_shaped and array.size > 0 and not is_integer(array)


@dataclass(frozen=True)
class Verifier:
    reference: Reference
    producers: Mapping[str, str]
    load: Callable[[Executable], AnyVirtualMachine]
    function: str = "main"
    tolerance: float | None = None
    precision: str = "f32"

    def verify(
        self, exe: Executable, inputs: Inputs, unfused: Callable[[], Executable] | None = None
    ) -> Verification:
        """`unfused` compiles the same model without fusion, to tell a kernel's nodes apart."""
        vm, sites = self.load(exe), read_sites(exe._module)
        results = paired_results(signature(exe, self.function), vm.invoke(self.function, inputs))
        if not all(isinstance(value, Tensor) for _, value in results):
            raise InputError("only a function that gives tensors of numbers can be verified")
        expected = self.reference(inputs, ())
        if missing := [x.name for x, _ in results if x.name not in expected]:
            raise InputError(f"the reference has no output {missing[0]!r}: is it the same model?")
        outputs = [(x.name, value.numpy(), expected[x.name][0]) for x, value in results]
        costs = [
            PrecisionCost.of(*x)
            for x in outputs
            if self.precision != "f32" and _are_comparable_floats(*x[1:])
        ]
        verification = Verification(
            [self._compare(*x) for x in outputs], precision=self.precision, costs=costs
        )
        if verification.passed:
            return verification

        # Where the reference agrees on the NaN, the model or its inputs are at fault.
        diverges = any(output.diverges for output in verification.outputs)
        is_wrong = operator.attrgetter("diverges" if diverges else "has_nan")
        expected = self.reference(
            inputs, {x for site in sites for x in (*site.values, *site.fused)}
        )
        right, wrong = self._first_wrong_value(vm, sites, inputs, expected, is_wrong)
        culprit = None
        if wrong is not None:
            culprit = self._locate_fault(*wrong, inputs, expected, unfused, diverges=diverges)
        return dataclasses.replace(verification, compared=right, culprit=culprit)

    def _locate_fault(
        self,
        site: SiteDetails,
        value: ValueComparison,
        inputs: Inputs,
        expected: Histories,
        unfused: Callable[[], Executable] | None,
        *,
        diverges: bool,
    ) -> Fault:
        """Finds the node within the kernel: by an unfused build, or for a NaN by the reference."""
        if site.reads(value.name):
            return Fault(value, self.producers.get(value.name), None, ())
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
            _, wrong = self._first_wrong_value(
                vm, sites, inputs, inner, operator.attrgetter("diverges")
            )
            found = wrong[1] if wrong else None
        node = self.producers.get((found or value).name)
        suspects = () if found else tuple(x for x in site.nodes if x != node)
        return Fault(found or value, node, site.kernel, suspects)

    def _first_wrong_value(
        self,
        vm: AnyVirtualMachine,
        sites: list[SiteDetails],
        inputs: Inputs,
        expected: Histories,
        is_wrong: Callable[[ValueComparison], bool],
    ) -> tuple[int, tuple[SiteDetails, ValueComparison] | None]:
        """The first wrong value in running order, and how many names were right until then."""
        positions: dict[str, int] = {}
        wrong = None

        def visit(site: int, name: str, array: Array) -> bool:
            nonlocal wrong
            value = self._compare_iteration(name, array, expected[name], positions)
            if value is not None and is_wrong(value):
                positions.pop(name, None)
                wrong = sites[site], value
            return wrong is None

        if isinstance(vm, VirtualMachine):
            vm[self.function]._entry.observe((inputs,), {}, visit_hook(sites, expected, visit))
        else:
            all(itertools.starmap(visit, vm._history(self.function, inputs, list(expected))))
        return len(positions), wrong

    def _compare_iteration(
        self, name: str, array: Array, history: Sequence[Array], positions: dict[str, int]
    ) -> ValueComparison | None:
        """Compares with the reference's next iteration, if any, and advances `positions`.

        Kernels may show one iteration twice or skip some, so the previous or a later one may match.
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

    def _compare(self, name: str, array: Array, expected: Array) -> ValueComparison:
        return compare_value(name, array, expected, self.tolerance, self.precision)
