"""`lissom verify`."""

import dataclasses
import importlib.util
import math
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import InputRequest
from lissom.cli.model import ModelArgument
from lissom.cli.place import open_place, parse_place
from lissom.measure.engines import REFERENCE, TITLES
from lissom.runtime.signature import signature

if TYPE_CHECKING:
    from lissom.verification.verifier import Culprit, Verdict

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
    function: options.Function = "main",
    constants: options.Constants = None,
    archive: options.InputArchive = None,
    singles: options.InputFiles = None,
    dims: options.Dims = None,
    threads: options.Threads = None,
    targets: options.Targets = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    tuning: options.Tuning = None,
    device: options.Device = None,
    remote: options.Remote = None,
    pool: options.Pool = None,
    key: options.Key = None,
    as_json: options.Json = False,
) -> None:
    """Run a model beside a reference, and name the first node that diverges or turns NaN."""
    from lissom.frontend.readers import read_model
    from lissom.verification import references
    from lissom.verification.verifier import Verifier, precision_of

    model = ModelArgument(
        location, targets, shapes, precision, constants, tuning=tuning, threads=threads
    )
    if reference is None and model.is_compiled:
        raise lissom.Error(f"'{location}' is compiled: give its source with --reference")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise lissom.Error(f"--tolerance must be a number of at least 0, not {tolerance}")
    original = ModelArgument(reference or location)
    source = original.source(needed_by="--reference", for_peers=True)
    engines = _engines(against, is_onnx=original.is_onnx)
    request = InputRequest.read(archive, singles, dims)

    with open_place(parse_place(remote, pool, key), device) as place:
        model = place.aim(model)
        executable = model.runnable()
        load = cache(partial(place.machine, threads=threads))
        inputs, _ = request.run(load(executable), signature(executable, function), function)
        module = read_model(source, None, options.parse_shapes(shapes))
        unfused = (
            None
            if model.is_compiled
            else dataclasses.replace(model, fuse=False, tuning=None).executable
        )
        verdicts: dict[str, Verdict] = {}
        for engine in engines:
            terminal.note(f"comparing with {_TITLES[engine]}")
            try:
                if engine == REFERENCE:
                    oracle = references.onnx_runtime(source)
                else:
                    oracle = references.interpreter(module, function)
                verifier = Verifier(
                    oracle,
                    references.producers(module),
                    load,
                    function,
                    tolerance,
                    precision_of(executable),
                )
                verdicts[engine] = verdict = verifier.verify(executable, inputs, unfused)
                if verdict.passed or verdict.names_a_kernel:
                    break
            except lissom.Error as error:
                if not verdicts and (engine == engines[-1] or isinstance(error, lissom.InputError)):
                    raise
                terminal.note(str(error))
    # The interpreter may see further, into loops and branches, but does not overrule a failure.
    engine = max(verdicts, key=lambda each: verdicts[each].names_a_kernel)
    verdict = verdicts[engine]

    if as_json:
        content = _finite(dataclasses.asdict(verdict))
        terminal.print_json({"reference": engine, "passed": verdict.passed, **content})
    else:
        _print_verdict(verdict, _TITLES[engine])
    raise typer.Exit(0 if verdict.passed else 1)


def _engines(against: str | None, *, is_onnx: bool) -> list[str]:
    """To be tried in turn."""
    if against is None:
        is_usable = is_onnx and importlib.util.find_spec(REFERENCE) is not None
        return [REFERENCE, _INTERPRETER] if is_usable else [_INTERPRETER]
    if against not in _TITLES:
        raise lissom.Error(f"--against takes {' or '.join(_TITLES)}, not {against!r}")
    if against == REFERENCE and not is_onnx:
        raise lissom.Error("ONNX Runtime needs an ONNX model")
    return [against]


def _finite(item: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(_finite, item))
    return "inf" if item == math.inf else item


def _print_verdict(verdict: "Verdict", reference: str) -> None:
    rows = [
        [x.name, "diverges" if x.diverges else "NaN" if x.has_nan else "matches"]
        + [f"{figure:.1e}" for figure in (x.error, x.tolerance)]
        for x in verdict.outputs
    ]
    terminal.print_table(["output", "result", "error", "tolerance"], rows, text_columns=2)
    if verdict.costs:
        terminal.print_text(f"\nThe cost of {verdict.precision}:")
        rows = [
            [x.name, f"{x.rms_error:.1e}", f"{x.least_cosine:.6f}", f"{x.same_maximum:.1%}"]
            for x in verdict.costs
        ]
        header = ["output", "RMS error", "least cosine", "same maximum"]
        terminal.print_table(header, rows, text_columns=1)
    if verdict.passed:
        terminal.print_text(f"The outputs match {reference}.")
    elif verdict.culprit is None:
        terminal.print_text(f"No value inside shows the cause: {verdict.compared} were compared.")
    else:
        terminal.print_text(_accusation(verdict.culprit, reference))


def _accusation(culprit: "Culprit", reference: str) -> str:
    value = culprit.value
    subject = f"value {value.name!r}" if culprit.node is None else f"node {culprit.node!r}"
    if not value.diverges:
        cause = f"{reference} has it too, so the model or its inputs are the cause"
        lines = [f"The first NaN is at {subject}: {cause}."]
    elif value.error < math.inf:
        lines = [f"The first to diverge is {subject}, with an error of {value.error:.1e}."]
    else:
        how = "turns NaN" if value.has_nan else "has another shape, or other infinities or NaN"
        lines = [f"The first to diverge is {subject}, which {how}."]
    place = (
        f"in the kernel {culprit.kernel}" if culprit.kernel else "from a loop, a branch or a call"
    )
    lines.append(f"It gives {value.name!r}, {place}.")
    if culprit.suspects:
        lines.append(
            f"The fault may be in what is fused with it: {', '.join(map(repr, culprit.suspects))}."
        )
    return "\n".join(lines)
