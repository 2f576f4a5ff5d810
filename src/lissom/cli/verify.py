"""`lissom verify`."""

import dataclasses
import importlib.util
import math
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from lissom.cli import options, terminal
from lissom.cli.arrays import finite_json
from lissom.cli.model import ModelArgument
from lissom.cli.running import RunFlags, open_model
from lissom.errors import Error, InputError
from lissom.measure.engines import REFERENCE, TITLES

if TYPE_CHECKING:
    from lissom.verification.verifier import Fault, Verification

_INTERPRETER = "interpreter"
_TITLES = {REFERENCE: TITLES[REFERENCE], _INTERPRETER: "the interpreter"}


def verify_model(
    location: options.Model,
    reference: Annotated[
        str | None, Option("--reference", metavar="MODEL", help="The source of a .lsm file.")
    ] = None,
    against: Annotated[
        str | None,
        Option("--against", metavar="ENGINE", help="onnxruntime (if installed) or interpreter."),
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(
            "--tolerance",
            metavar="ERROR",
            help="Default: 1e-4 for f32, more for a lower precision.",
        ),
    ] = None,
    *,
    flags: RunFlags,
    as_json: options.Json = False,
) -> None:
    """Run a model beside a reference, and name the first node that diverges or turns NaN."""
    from lissom.frontend.readers import read_model
    from lissom.verification import references
    from lissom.verification.verifier import Verifier, precision_of

    model = flags.model(location)
    if reference is None and model.is_compiled:
        raise Error(f"'{location}' is compiled: give its source with --reference")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise Error(f"--tolerance must be a number of at least 0, not {tolerance}")
    original = ModelArgument(reference or location)
    source = original.source(needed_by="--reference", for_peers=True)
    engines = _engines(against, is_onnx=original.is_onnx)
    request = flags.inputs()

    with open_model(model, flags) as opened:
        executable, function, load = opened.executable, flags.function, cache(opened.load)
        inputs, _ = request.run(load(executable), opened.signature, function)
        module = read_model(source, None, options.parse_shapes(flags.compiling.shapes))
        producers, precision = references.producers(module), precision_of(executable)
        untuned = dataclasses.replace(opened.model.flags, tuning=None)
        unfused = dataclasses.replace(opened.model, flags=untuned, fuse=False)
        compile_unfused = None if model.is_compiled else unfused.executable
        results: dict[str, Verification] = {}
        for engine in engines:
            terminal.note(f"comparing with {_TITLES[engine]}")
            try:
                if engine == REFERENCE:
                    oracle = references.onnx_runtime(source)
                else:
                    oracle = references.interpreter(module, function)
                verifier = Verifier(oracle, producers, load, function, tolerance, precision)
                results[engine] = result = verifier.verify(executable, inputs, compile_unfused)
                if result.passed or result.names_a_kernel:
                    break
            except Error as error:
                if not results and (engine == engines[-1] or isinstance(error, InputError)):
                    raise
                terminal.note(str(error))
    # The interpreter may see further, into loops and branches, but does not overrule a failure.
    engine = max(results, key=lambda each: results[each].names_a_kernel)
    result = results[engine]

    if as_json:
        content = finite_json(dataclasses.asdict(result))
        terminal.print_json({"reference": engine, "passed": result.passed, **content})
    else:
        _print_result(result, _TITLES[engine])
    raise typer.Exit(0 if result.passed else 1)


def _engines(against: str | None, *, is_onnx: bool) -> list[str]:
    """The references to try, in order."""
    if against is None:
        is_usable = is_onnx and importlib.util.find_spec(REFERENCE) is not None
        return [REFERENCE, _INTERPRETER] if is_usable else [_INTERPRETER]
    if against not in _TITLES:
        raise Error(f"--against takes {' or '.join(_TITLES)}, not {against!r}")
    if against == REFERENCE and not is_onnx:
        raise Error("ONNX Runtime needs an ONNX model")
    return [against]


def _print_result(result: "Verification", reference: str) -> None:
    rows = [
        [x.name, "diverges" if x.diverges else "NaN" if x.has_nan else "matches"]
        + [f"{figure:.1e}" for figure in (x.error, x.tolerance)]
        for x in result.outputs
    ]
    terminal.print_table(["output", "result", "error", "tolerance"], rows, text_columns=2)
    if result.costs:
        terminal.print_text(f"\nThe cost of {result.precision}:")
        rows = [
            [x.name, f"{x.rms_error:.1e}", f"{x.least_cosine:.6f}", f"{x.same_maximum:.1%}"]
            for x in result.costs
        ]
        header = ["output", "RMS error", "least cosine", "same maximum"]
        terminal.print_table(header, rows, text_columns=1)
    if result.passed:
        terminal.print_text(f"The outputs match {reference}.")
    elif result.culprit is None:
        terminal.print_text(f"No value inside shows the cause: {result.compared} were compared.")
    else:
        terminal.print_text(_describe_fault(result.culprit, reference))


def _describe_fault(fault: "Fault", reference: str) -> str:
    value = fault.value
    subject = f"value {value.name!r}" if fault.node is None else f"node {fault.node!r}"
    if not value.diverges:
        cause = f"{reference} has it too, so the model or its inputs are the cause"
        lines = [f"The first NaN is at {subject}: {cause}."]
    elif value.error < math.inf:
        lines = [f"The first to diverge is {subject}, with an error of {value.error:.1e}."]
    else:
        how = "turns NaN" if value.has_nan else "has another shape, or other infinities or NaN"
        lines = [f"The first to diverge is {subject}, which {how}."]
    origin = f"in the kernel {fault.kernel}" if fault.kernel else "from a loop, a branch or a call"
    lines.append(f"It gives {value.name!r}, {origin}.")
    if fault.suspects:
        lines.append(
            f"The fault may be in what is fused with it: {', '.join(map(repr, fault.suspects))}."
        )
    return "\n".join(lines)
