"""Prints the manual's tables of figures and draws its chart, from the stored results."""

import functools

from benchmarks import pipelines, trees
from benchmarks.programs.results import Results as ProgramResults
from benchmarks.publish import RESULTS, ROUNDS, mean_speedup, speedups
from benchmarks.stored_tables import stored_table
from lissom import suite
from lissom.measure.engines import LISSOM, TITLES
from lissom.reporting.tables import Table
from lissom.suite import summary
from lissom.suite.start_tables import start_table
from scripts.captures import ROOT

_COLOURS = {LISSOM: "#1f6fb2", "onnxruntime": "#8a8f98", "openvino": "#c9ccd1"}


@functools.cache
def _results(preset: str) -> suite.Results:
    return suite.load_results(RESULTS / f"{preset}.json")


def _print(table: Table) -> None:
    print(f"\n{table.markdown()}\n")


def speed(preset: str) -> None:
    _print(summary.speed_table([*_results(preset).runs.values()]))


def starts(*, is_first: bool, is_torch: bool = False) -> None:
    runs = [*_results("startup").runs.values()]
    _print(start_table(runs, is_first=is_first, is_torch=is_torch))


def compilation(preset: str) -> None:
    _print(summary.module_table(_results(preset)))


def table(name: str) -> None:
    _print(stored_table(name))


def forests() -> None:
    _print(trees.BENCHMARK.stored_table())


def text_pipelines() -> None:
    _print(pipelines.BENCHMARK.stored_table())


def machine() -> None:
    """Prints the hardware and the engines' versions, which all presets' results must share."""
    [text] = {_machine(_results(preset)) for preset in ROUNDS}
    print(f"\n{text}\n")


def _machine(results: suite.Results) -> str:
    peers = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "PyTorch"}
    versions = ", ".join(f"{title} {results.versions[name]}" for name, title in peers.items())
    return f"The machine is {summary.hardware_text(results.hardware)}. The peers are {versions}."


def headline() -> None:
    """Prints the README's sentences on speed."""
    standard, zoo = _results("standard"), _results("zoo")
    print(
        f"On these eight cases Lissom is **{mean_speedup(standard):.2f} times as fast** as the "
        f"faster peer (geometric mean, f32, two threads, no tuning).\nOn {len(speedups(zoo))} "
        f"other cases of vision, text and speech it is {mean_speedup(zoo):.2f} times as fast, and "
        f"{min(speedups(zoo).values()):.2f} times at the least."
    )


def programs(table: str) -> None:
    _print(getattr(ProgramResults.load(), f"{table}_table")())


def programs_machine() -> None:
    results = ProgramResults.load()
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    print(f"\nThe machine is {results.hardware}. The packages are {versions}.\n")


def programs_headline() -> None:
    results = ProgramResults.load()
    least = min(x.speedup for x in results.programs)
    print(
        f"In {len(results.programs)} public programs Lissom is **{results.engine_speedup:.2f} "
        "times as fast** as ONNX Runtime inside the engine (geometric mean).\nTheir whole jobs "
        f"are {results.speedup:.2f} times as fast, and {least:.2f} times at the least."
    )


def draw_chart() -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    names, cases = zip(*summary.group_by_case([*_results("standard").runs.values()]), strict=True)
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    axes = figure.subplots()
    for offset, (tool, colour) in enumerate(_COLOURS.items(), -1):
        heights = [case["onnxruntime"].seconds / case[tool].seconds for case in cases]
        positions = [n + 0.27 * offset for n in range(len(cases))]
        bars = axes.bar(positions, heights, 0.27, color=colour, label=TITLES[tool])
        if tool != "onnxruntime":
            axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(names)), ["\n".join(x.split(" ", 1)) for x in names], fontsize=9)
    axes.set_ylabel("speed, ONNX Runtime = 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with mpl.rc_context({"svg.hashsalt": "lissom", "svg.fonttype": "none"}):
        figure.savefig(ROOT / "docs/images/speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw_chart()
