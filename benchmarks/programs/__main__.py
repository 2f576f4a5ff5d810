"""Runs public programs on ONNX Runtime and under `lissom exec`. `make programs` sets this up.

It fails if a program's results differ. With --publish all programs run three times, and the run
with the median speed-up inside the engine is stored for the manual.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from importlib import metadata, util
from pathlib import Path

from benchmarks.programs.race import MismatchError, Program, environment, race
from benchmarks.programs.results import Results
from benchmarks.publish import median_run
from lissom.reporting.tables import document
from lissom.runtime.cpus import describe_host
from lissom.suite.executors import hardware_of
from lissom.suite.summary import hardware_text

PROGRAMS = {
    "fastembed_passages": Program("fastembed"),
    "sentence_queries": Program("sentence-transformers"),
    "optimum_classify": Program("Optimum, classifying"),
    "optimum_generate": Program("Optimum, generating"),
    "optimum_transcribe": Program("Optimum, transcribing"),
    "piper_speak": Program("Piper", tolerance=1e-3),
    "silero_stream": Program("silero-vad"),
    "faster_whisper_vad": Program("faster-whisper"),
    "rapidocr_page": Program("RapidOCR"),
    "nudenet_photo": Program("NudeNet"),
    "magika_files": Program("Magika"),
    "sklearn_text": Program("scikit-learn, text"),
    "sklearn_table": Program("scikit-learn, categories"),
}
"""By module in `apps`."""


def _versions(folder: Path) -> dict[str, str]:
    """Of the packages that the requirements pin."""
    lines = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    names = {line.partition("==")[0] for line in lines if "==" in line}
    installed = metadata.distributions(path=[*sys.path, str(folder / "onnxruntime")])
    found = {x.name.lower().replace("_", "-"): x.version for x in installed}
    return {name: found[name] for name in sorted(names & found.keys())}


def _run(names: Sequence[str], folder: Path) -> Results:
    programs, failures = [], []
    for name in names:
        try:
            programs.append(result := race(name, PROGRAMS[name], folder))
            print(f"{name}: {result.speedup:.2f}, in the engine {result.engine_speedup:.2f}")
        except MismatchError as error:
            print(error, file=sys.stderr)
            failures.append(name)
    if failures:
        raise SystemExit(f"failed: {', '.join(failures)}")
    return Results(hardware_text(hardware_of(describe_host())), _versions(folder), programs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has ONNX Runtime, and gets the models")
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_intermixed_args()
    folder, names = arguments.folder.resolve(), arguments.names or [*PROGRAMS]
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    if arguments.publish and arguments.names:
        parser.error("--publish runs all programs")
    if util.find_spec("onnxruntime"):
        parser.error("ONNX Runtime must not be installed in this environment")

    (folder / "data").mkdir(exist_ok=True)
    prepare = [sys.executable, "-m", f"{__package__}.prepare"]
    variables = environment(folder, has_onnxruntime=True)
    subprocess.run(prepare, cwd=folder / "data", env=variables, check=True)
    if arguments.publish:
        results = median_run(lambda: _run(names, folder), lambda x: x.engine_speedup)
        results.store()
    else:
        results = _run(names, folder)
    print(f"\n{document([results.job_table(), results.start_table(), results.steady_table()])}")


if __name__ == "__main__":
    main()
