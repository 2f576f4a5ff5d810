"""Races models and programs, and measures compilation and start-up: `python -m benchmarks.run`."""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import lissom
from benchmarks.cases import CASES, MAX_ERROR, Case
from benchmarks.models import model_bytes, model_path
from benchmarks.operators import race_operators
from benchmarks.processes import measure_compile, measure_startup
from benchmarks.programs import race_programs
from benchmarks.remote import remote_ratios
from benchmarks.report import Report
from benchmarks.scaling import Scaling, share_of_limit
from benchmarks.zoo import ZOO
from lissom.profiling.engines import LISSOM, REFERENCE, lissom_engine, parse_peers, peer_engine
from lissom.profiling.race import DEFAULT_ROUNDS, race

_PARTS = ("speed", "compile", "startup", "programs", "scaling", "remote")
_OWN_MODELS = {"programs", "scaling", "remote"}
_OPERATORS = "operators"


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    try:
        report = _measure(options)
    except lissom.Error as error:
        sys.exit(f"error: {error}")
    print(json.dumps(report.as_json(), indent=2) if options.json else report.markdown())
    wrong = [case for case, race in report.races.items() if (race[LISSOM].error or 0) > MAX_ERROR]
    if wrong:
        sys.exit(f"error: further than {MAX_ERROR:g} from ONNX Runtime: {'; '.join(wrong)}")
    wrong = [name for name, duel in report.programs.items() if (duel.ours.error or 0) > MAX_ERROR]
    if wrong:
        sys.exit(f"error: further than {MAX_ERROR:g} from the peer: {'; '.join(wrong)}")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--case", action="append", metavar="TEXT", help="only cases with this in their name")
    add("--zoo", action="store_true", help="the wider list of models, not the standard cases")
    add("--only", action="append", choices=(*_PARTS, _OPERATORS), help="only this measurement")
    add("--against", default="onnxruntime,openvino", help="the peers, separated by commas")
    add("--threads", type=_positive, default=2, help="for every engine (default: 2)")
    add("--rounds", type=_positive, default=DEFAULT_ROUNDS, help="turns for each engine")
    add("--target", default="host", help="what Lissom compiles for")
    add("--json", action="store_true", help="print JSON instead of Markdown")
    return parser.parse_args(arguments)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _select(cases: Sequence[Case], fragments: Sequence[str]) -> list[Case]:
    chosen: set[Case] = set()
    for fragment in fragments:
        matches = {case for case in cases if fragment.lower() in case.name.lower()}
        if not matches:
            names = "; ".join(case.name for case in cases)
            raise lissom.Error(f"no case has {fragment!r} in its name; the cases are {names}")
        chosen |= matches
    return [case for case in cases if case in chosen]


def _measure(options: argparse.Namespace) -> Report:
    cases = _select(ZOO if options.zoo else CASES, options.case or [""])
    parts = set(options.only or _PARTS)
    if (options.case or options.zoo) and not options.only:
        parts -= _OWN_MODELS
    if _OPERATORS in parts:
        if len(parts) > 1:
            raise lissom.Error(f"--only {_OPERATORS} goes with no other measurement")
        races = dict(race_operators(options.target, options.threads, options.rounds))
        return Report(options.target, options.threads, [REFERENCE], races)
    peers = parse_peers(options.against) if {"speed", "scaling"} & parts else []
    report = Report(options.target, options.threads, peers)
    if "programs" in parts:
        _progress("programs: racing")
        report.programs = dict(race_programs(report.target, report.threads, options.rounds))
    if "scaling" in parts:
        _progress("scaling: racing")
        report.scaling = list(Scaling(report.target, report.threads, options.rounds).ratios(peers))
    if "remote" in parts:
        _progress("remote: uploading and timing")
        report.remote = list(remote_ratios(report.target, report.threads, options.rounds))
    if parts <= _OWN_MODELS:
        return report
    for model in dict.fromkeys(case.model for case in cases):
        its_cases = [case for case in cases if case.model == model]
        _progress(f"{model}: preparing")
        source = model_path(model)
        if "compile" in parts:
            _progress(f"{model}: compiling with an empty cache")
            report.compiles[model] = measure_compile(source, report.target, model_bytes(model))
        if {"speed", "startup"}.isdisjoint(parts):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            _progress(f"{model}: compiling")
            executable = Path(scratch) / "model.lsm"
            lissom.save(lissom.compile(source, report.target), executable)
            if "startup" in parts:
                _progress(f"{model}: starting new processes")
                inputs = its_cases[0].make_inputs()
                report.startups[model] = measure_startup(executable, source, inputs, report.threads)
            if "speed" in parts:
                _race_cases(report, its_cases, executable, source, options.rounds)
    return report


def _race_cases(
    report: Report, cases: Sequence[Case], executable: Path, source: Path, rounds: int
) -> None:
    exe = lissom.load(executable)
    vm = lissom.VirtualMachine(exe, threads=report.threads)
    profiler = lissom.VirtualMachineProfiler(exe, threads=report.threads)
    engines = {LISSOM: lissom_engine(vm)}
    engines |= {peer: peer_engine(peer, source, report.threads) for peer in report.peers}
    reference = engines.get(REFERENCE) or peer_engine(REFERENCE, source, report.threads)
    for case in cases:
        _progress(f"{case.name}: racing")
        inputs = case.make_inputs()
        report.shares[case.name] = share_of_limit(profiler, inputs)
        report.races[case.name] = race(
            engines, inputs, reference=reference, rounds=rounds, noisy_outputs=case.noisy_outputs
        )


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
