"""How often `lissom suite compare` is right on this machine: `python -m benchmarks.noise`.

Runs of one build alternate with runs whose models do a quarter more work, under the same ids.
A folder may be given, to keep the results in.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import onnx

from lissom import suite
from lissom.suite.builtin import networks
from lissom.suite.tables import Table

_COMPARISONS = 10
_LAYERS, _HIDDEN = 4, 256
_LENGTHS = (16, 128)


def _measure(folder: Path, layers: int, output: str) -> suite.Results:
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
    return suite.run_suite(suite.Suite(runs, folder=str(folder)), folder / output, progress=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        counts = itertools.islice(
            itertools.cycle([_LAYERS, _LAYERS * 5 // 4]), 2 * _COMPARISONS + 1
        )
        results = [_measure(folder, layers, f"{n}.json") for n, layers in enumerate(counts)]
    usual, slower = results[::2], results[1::2]
    rows = []
    for title, others in (("the same build", usual[1:]), ("a quarter more layers", slower)):
        changes = [
            change
            for base, new in zip(usual, others, strict=False)
            for change in suite.compare_results(base, new).changes
            if change.metric == "latency" or others is not slower
        ]
        latencies = [x for x in changes if x.metric == "latency"]
        percents = [x.percent or 0 for x in latencies]
        span = f"{min(percents):+.0f}% to {max(percents):+.0f}%"
        flagged = sum(change.verdict == "regressed" for change in changes)
        rows.append([title, str(len(latencies)), str(flagged), span])
    print(Table(["against", "latencies", "regressions", "changes"], rows).markdown())


if __name__ == "__main__":
    main()
