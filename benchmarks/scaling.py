"""How time and memory follow the sizes and the threads, and what the tools themselves cost."""

import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import lissom
from benchmarks.cases import image_inputs, text_inputs
from benchmarks.models import model_path
from lissom.profiling.engines import LISSOM, TITLES, Engine, Inputs, lissom_engine, peer_engine

_LENGTHS = range(4, 132)
_X86_LEVELS = ("x86-64-v2", "x86-64-v3", "x86-64-v4")
_WARM_UP_CALLS = 2

_Timer = Callable[[], float]
"""Makes one call, and gives its seconds."""


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    baseline: str
    baseline_value: float
    unit: str = "ms"


@dataclass(frozen=True)
class Scaling:
    target: str
    threads: int
    rounds: int

    def ratios(self, peers: Sequence[str]) -> Iterator[Ratio]:
        text, image = model_path("minilm"), model_path("resnet")
        minilm, resnet = (lissom.compile(path, self.target) for path in (text, image))
        yield from self._changing_lengths(minilm, text, peers)
        for title, path, exe, inputs, tenfold in (
            ("MiniLM 1x16", text, minilm, text_inputs([16]), text_inputs([16] * 10)),
            ("MiniLM 1x128", text, minilm, text_inputs([128]), text_inputs([128] * 10)),
            ("ResNet-50", image, resnet, image_inputs(1), image_inputs(10)),
        ):
            usual = self._timer(exe, inputs)
            fixed = lissom.compile(
                path, self.target, shapes={k: x.shape for k, x in inputs.items()}
            )
            yield self._duel(title, usual, "compiled for these shapes", self._timer(fixed, inputs))
            yield self._duel(
                f"{title}, 8 threads asked for", self._timer(exe, inputs, 8), "as usual", usual
            )
            yield self._duel(
                f"{title}, 10 times the batch", self._timer(exe, tenfold), "as usual", usual
            )
            yield self._memory(f"{title}, 10 times the batch", exe, tenfold, "as usual", inputs)
            yield self._profiled(title, exe, inputs)
        yield self._memory("MiniLM 1x512", minilm, text_inputs([512]), "1x128", text_inputs([128]))
        if platform.machine() == "x86_64":
            yield self._listed_targets("MiniLM 1x128", text, text_inputs([128]))

    def _timer(self, exe: lissom.Executable, inputs: Inputs, threads: int | None = None) -> _Timer:
        function = lissom.VirtualMachine(exe, threads=threads or self.threads)["main"]

        def seconds() -> float:
            start = time.perf_counter()
            function(inputs)
            return time.perf_counter() - start

        return seconds

    def _duel(self, name: str, ours: _Timer, baseline: str, other: _Timer) -> Ratio:
        """The case's time is the baseline's median times the median of the pairs' ratios.

        Both sides share one thread pool, so they can alternate call by call with no pause. A slow
        spell of the machine then hits both calls of a pair.
        """
        for timer in (ours, other) * _WARM_UP_CALLS:
            timer()
        pairs: list[tuple[float, float]] = []
        deadline = time.perf_counter() + self.rounds
        while not pairs or time.perf_counter() < deadline:
            first, second, third, fourth = ours(), other(), other(), ours()
            pairs += [(first, second), (fourth, third)]
        ratio = statistics.median(mine / theirs for mine, theirs in pairs)
        milliseconds = statistics.median(theirs for _, theirs in pairs) * 1e3
        return Ratio(name, ratio * milliseconds, baseline, milliseconds)

    def _listed_targets(self, name: str, source: Path, inputs: Inputs) -> Ratio:
        listed = lissom.compile(source, _X86_LEVELS)
        alone = lissom.compile(source, listed.target)
        return self._duel(
            f"{name}, built for three x86-64 levels",
            self._timer(listed, inputs),
            f"{listed.target} alone",
            self._timer(alone, inputs),
        )

    def _memory(
        self, name: str, exe: lissom.Executable, inputs: Inputs, baseline: str, other: Inputs
    ) -> Ratio:
        def peak(feed: Inputs) -> float:
            vm = lissom.VirtualMachine(exe, threads=self.threads)
            vm.run(feed)
            return vm.memory_stats()["peak_bytes"] / 1e6

        return Ratio(name, peak(inputs), baseline, peak(other), "MB of activations")

    def _profiled(self, name: str, exe: lissom.Executable, inputs: Inputs) -> Ratio:
        profiler = lissom.VirtualMachineProfiler(exe, threads=self.threads)

        def rows() -> float:
            profiler.reset()
            profiler.run(inputs)
            return profiler.get_report().seconds

        plain = self._timer(exe, inputs)
        return self._duel(f"{name}, the sum of a profile's rows", rows, "not profiled", plain)

    def _changing_lengths(
        self, exe: lissom.Executable, source: Path, peers: Sequence[str]
    ) -> Iterator[Ratio]:
        """Each round loads each engine anew, so that it meets every length for the first time."""
        feeds = [text_inputs([int(n)]) for n in np.random.default_rng(0).permutation(_LENGTHS)]
        loaders: dict[str, Callable[[], Engine]] = {
            LISSOM: lambda: lissom_engine(lissom.VirtualMachine(exe, threads=self.threads)),
            **{peer: partial(peer_engine, peer, source, self.threads) for peer in peers},
        }
        passes: dict[str, list[float]] = {name: [] for name in loaders}
        for _ in range(self.rounds):
            for name, load in loaders.items():
                engine = load()
                start = time.perf_counter()
                for feed in feeds:
                    engine(feed)
                passes[name].append((time.perf_counter() - start) / len(feeds) * 1e3)
                del engine  # so that its threads end
        ours, *theirs = map(statistics.median, passes.values())
        for peer, milliseconds in zip(peers, theirs, strict=True):
            yield Ratio("MiniLM, a new length on every call", ours, TITLES[peer], milliseconds)


def share_of_limit(vm: lissom.VirtualMachineProfiler, inputs: Inputs) -> float:
    """The time that the kernels would take at the machine's limits, over the time of a call."""
    report = vm.profile(inputs)
    kernels = [row for row in report.calls if row["kind"] == "kernel" and row["seconds"]]
    # Activations may come from a cache, so no kernel counts as faster than it is.
    shares = (
        row["share"] * min(max(row["gflops_of_limit"], row["gbps_of_limit"]), 1) for row in kernels
    )
    return float(sum(shares))
