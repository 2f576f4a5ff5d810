"""How often `lissom suite compare` is right on this machine: `python -m benchmarks.noise`.

A build is compared with itself, and with one whose model does a quarter more work under the same
ids.
"""

import argparse
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx

from lissom import suite
from lissom.reporting.tables import Table
from lissom.suite.builtin import networks

_COMPARISONS = 10
_USUAL_LAYERS, _MORE_LAYERS, _HIDDEN = 4, 5, 256
_LENGTHS = (16, 128)

Trial = Sequence[suite.Results]
"""The base, a slower build, and the base's build again."""


def _measure(folder: Path, layers: int) -> suite.Results:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(networks.bert(layers, _HIDDEN), folder / "bert.onnx")
    module = suite.ModuleGenerationConfig(
        suite.ImportedModel(suite.Model("bert", source="bert.onnx"))
    )
    runs = [
        suite.E2EModelRunConfig(
            module, input_data=suite.ModelInputData(f"{n}", dims={"sequence": n})
        )
        for n in _LENGTHS
    ]
    return suite.run_suite(
        suite.Suite(runs, folder=str(folder)), folder / "results.json", progress=False
    )


def _one_after_another(folder: Path) -> list[Trial]:
    counts = [_USUAL_LAYERS, _MORE_LAYERS] * _COMPARISONS + [_USUAL_LAYERS]
    results = [_measure(folder / f"{n}", layers) for n, layers in enumerate(counts)]
    return [results[2 * n : 2 * n + 3] for n in range(_COMPARISONS)]


def _side_by_side(folder: Path) -> list[Trial]:
    counts = [_USUAL_LAYERS, _MORE_LAYERS, _USUAL_LAYERS]
    with ThreadPoolExecutor(len(counts)) as threads:
        return [
            list(threads.map(_measure, [folder / f"{n}{side}" for side in "abc"], counts))
            for n in range(_COMPARISONS)
        ]


def _table(trials: Sequence[Trial]) -> Table:
    rows = []
    for title, side in (("the same build", 2), ("a quarter more layers", 1)):
        changes = [
            change
            for trial in trials
            for change in suite.compare_results(trial[0], trial[side]).changes
            if change.metric == "latency" or side == 2
        ]
        percents = [x.percent or 0 for x in changes if x.metric == "latency"]
        span = f"{min(percents):+.0f}% to {max(percents):+.0f}%"
        flagged = sum(change.verdict == "regressed" for change in changes)
        rows.append([title, str(len(percents)), str(flagged), span])
    return Table(["against", "latencies", "regressions", "changes"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="to keep the results in")
    parser.add_argument("--side-by-side", action="store_true", help="run the builds at once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = _side_by_side if options.side_by_side else _one_after_another
        print(_table(run(Path(options.folder or scratch))).markdown())


if __name__ == "__main__":
    main()
