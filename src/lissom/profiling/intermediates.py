"""Captures the values inside a run, under the model's names and in the model's layouts."""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from lissom import _core
from lissom.errors import InputError
from lissom.profiling.sites import SiteDetails, evaluate
from lissom.runtime import dtypes
from lissom.runtime.inputs import Array


def as_array(copy: tuple[int, tuple[int, ...], bytearray]) -> Array:
    code, shape, elements = copy
    return np.frombuffer(elements, dtypes.from_code(code)).reshape(shape)


def _strided(vector: Array, numbers: Sequence[int]) -> Array:
    shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    steps = [stride * vector.itemsize for stride in strides]
    return np.ndarray(shape, vector.dtype, vector.view(np.uint8), 0, steps).copy()


_VIEWS: dict[str, Callable[[Array, Sequence[int]], Array]] = {
    "transpose": np.transpose,
    "reshape": np.reshape,
    "strided": _strided,
}


def named_values(
    site: SiteDetails, launch: _core.Launch, wanted: Collection[str] | None = None
) -> Iterator[tuple[str, Array]]:
    """The model's values among the operands of a kernel that has just run."""
    for name, (operand, *views) in site.values.items():
        if wanted is not None and name not in wanted:
            continue
        result = operand - len(site.inputs)
        array = as_array(launch.input(operand) if result < 0 else launch.output(result))
        try:
            for kind, numbers in views:
                values = [evaluate(number, launch.sizes) for number in numbers]
                array = _VIEWS[kind](array, values)
        except ValueError:
            continue  # a reshape in a branch that these sizes do not take
        yield name, array


def capture_hook(
    sites: Sequence[SiteDetails], captured: dict[str, Array], name: str | None = None
) -> Callable[[_core.Launch], None]:
    """A hook that stores the latest of every value, or only of the value or kernel `name`."""

    def hook(launch: _core.Launch) -> None:
        launch.run()
        site = sites[launch.site]
        captured.update(named_values(site, launch, None if name is None else [name]))
        if name == site.kernel and name not in site.values:
            captured[name] = as_array(launch.output(0))

    return hook


def visit_hook(
    sites: Sequence[SiteDetails], wanted: Collection[str], visit: Callable[[int, str, Array], bool]
) -> Callable[[_core.Launch], None]:
    """A hook that calls `visit(site, name, value)` for each wanted value, until it gives False."""
    goes_on = True

    def hook(launch: _core.Launch) -> None:
        nonlocal goes_on
        if goes_on:
            launch.run()
            values = named_values(sites[launch.site], launch, wanted)
            goes_on = all(visit(launch.site, name, array) for name, array in values)

    return hook


def missing_value_error(name: str, sites: Sequence[SiteDetails]) -> InputError:
    """Explains why a run had no value of that name."""
    if any(name in site.values or name == site.kernel for site in sites):
        return InputError(f"the last run did not compute {name!r}")
    for site in sites:
        if name in site.fused:
            return InputError(
                f"{name!r} was fused into the kernel {site.kernel}, and never is in memory: "
                "compile with fuse=False, or --no-fuse on the command line"
            )
    for site in sites:
        if name in site.nodes:
            return InputError(
                f"{name!r} is a node in the kernel {site.kernel}: give the name of its output"
            )
    known = [value for site in sites for value in (*site.values, *site.fused)]
    close = "".join(f" Did you mean {x!r}?" for x in difflib.get_close_matches(name, known, 1, 0.8))
    return InputError(
        f"no kernel computes {name!r}. If the model has such a value, it is a constant, is made "
        f"of sizes, was optimised away, or is a variable of a Python function.{close}"
    )
