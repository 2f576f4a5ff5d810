"""Compares the outputs, and if they are wrong, looks for the first value that is."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from lissom import _core
from lissom.errors import InputError
from lissom.profiling.engines import Inputs
from lissom.profiling.intermediates import Array, named_values
from lissom.profiling.race import relative_error
from lissom.profiling.sites import Site, read_sites
from lissom.runtime.executable import Executable
from lissom.runtime.signature import signature
from lissom.runtime.tensor import Tensor
from lissom.runtime.vm import VirtualMachine
from lissom.verification.references import Reference

_TOLERANCE = 1e-4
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
class Culprit:
    value: Comparison
    node: str | None
    kernel: str
    suspects: tuple[str, ...]
    """The other nodes of the kernel, unless the fault is known to be `node`'s own."""


@dataclass(frozen=True)
class Verdict:
    outputs: list[Comparison]
    compared: int = 0
    """How many values inside the model were right before the culprit."""
    culprit: Culprit | None = None

    @property
    def passed(self) -> bool:
        return not any(output.diverges or output.has_nan for output in self.outputs)


@dataclass(frozen=True)
class Verifier:
    reference: Reference
    producers: Mapping[str, str]
    function: str = "main"
    tolerance: float | None = None
    threads: int | None = None

    def verify(
        self, exe: Executable, inputs: Inputs, unfused: Callable[[], Executable] | None = None
    ) -> Verdict:
        """`unfused` compiles the same model without fusion, to tell a kernel's nodes apart."""
        vm, sites = VirtualMachine(exe, threads=self.threads), read_sites(exe._module)
        names = [result.name for result in signature(exe, self.function).results]
        results = vm.invoke(self.function, inputs)
        results = (results,) if len(names) == 1 else results or ()
        if not all(isinstance(result, Tensor) for result in results):
            raise InputError("only a function that gives tensors can be verified")
        expected = self.reference(inputs, ())
        if missing := [name for name in names if name not in expected]:
            raise InputError(f"the reference has no output {missing[0]!r}: is it the same model?")
        pairs = zip(names, results, strict=True)
        verdict = Verdict([self._compare(name, x.numpy(), expected[name]) for name, x in pairs])
        if verdict.passed:
            return verdict

        # Where the reference agrees on the NaN, the model or its inputs are at fault.
        diverges = any(output.diverges for output in verdict.outputs)
        expected = self.reference(
            inputs, {x for site in sites for x in (*site.values, *site.fused)}
        )
        right = 0
        for site, value in self._comparisons(vm, sites, inputs, expected):
            if value.diverges if diverges else value.has_nan:
                inner = self._inside(site, inputs, expected, unfused if diverges else None)
                found = next((x for x in inner if (x.diverges if diverges else x.has_nan)), None)
                node = self.producers.get((found or value).name)
                is_sure = found is not None or not diverges
                suspects = () if is_sure else tuple(x for x in site.nodes if x != node)
                culprit = Culprit(found or value, node, site.kernel, suspects)
                return dataclasses.replace(verdict, compared=right, culprit=culprit)
            right += 1
        return dataclasses.replace(verdict, compared=right)

    def _inside(
        self,
        site: Site,
        inputs: Inputs,
        expected: Mapping[str, Array],
        unfused: Callable[[], Executable] | None,
    ) -> Iterable[Comparison]:
        """The kernel's values in order, from a build without fusion or else from the reference."""
        inner = {name: expected[name] for name in (*site.fused, *site.values) if name in expected}
        if unfused is None or not site.fused:
            return (self._compare(name, array, array) for name, array in inner.items())
        exe = unfused()
        vm = VirtualMachine(exe, threads=self.threads)
        return (x for _, x in self._comparisons(vm, read_sites(exe._module), inputs, inner))

    def _comparisons(
        self, vm: VirtualMachine, sites: list[Site], inputs: Inputs, expected: Mapping[str, Array]
    ) -> Iterable[tuple[Site, Comparison]]:
        """In running order. In a loop, the last iteration counts, as it does in the reference."""
        found: dict[str, tuple[Site, Comparison]] = {}

        def hook(launch: _core.Launch) -> None:
            launch.run()
            site = sites[launch.site]
            for name, array in named_values(site, launch, expected):
                found[name] = site, self._compare(name, array, expected[name])

        vm[self.function]._entry.observe((inputs,), {}, hook)
        return found.values()

    def _compare(self, name: str, array: Array, expected: Array) -> Comparison:
        is_integer = array.dtype.kind in "biu" or "int" in array.dtype.name
        if not isinstance(expected, np.ndarray | np.generic):
            return Comparison(name, math.inf, 0, False)
        error, tolerance = relative_error([array], [np.asarray(expected)]), self.tolerance
        if is_integer and not error and not np.array_equal(array, expected):
            error = float(np.finfo(np.float64).eps)  # too close for float64 to tell
        if tolerance is None:
            steps = 0 if is_integer else _NARROW_STEPS * float(ml_dtypes.finfo(array.dtype).eps)
            tolerance = steps and max(steps, _TOLERANCE)
        return Comparison(name, error, tolerance, bool((array != array).any()))
