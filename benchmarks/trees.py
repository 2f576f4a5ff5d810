"""Tree ensembles against ONNX Runtime, through `session.run`: `python -m benchmarks.trees`.

The libraries train the models, and their usual converters export them. With `--publish`, it runs
three times, and stores the run with the median speed-up for `make pages`.
"""

import argparse
import functools
import json
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import lissom
from benchmarks.publish import RESULTS, median_run
from lissom.measure.comparison import relative_error
from lissom.measure.engines import LISSOM, REFERENCE, import_peer
from lissom.measure.timing import time_engines, timer_of
from lissom.reporting.tables import Table
from lissom.runtime.inputs import Array

STORED = RESULTS / "trees.json"
BATCHES = (1, 1000, 100_000)

_THREADS = 2
_TRAINING_ROWS = 10_000
_DISTINCT_ROWS = 2000
"""Small batches differ from call to call, or the CPU would learn each branch of the trees."""
_SAMPLES = 3


@dataclass(frozen=True)
class Row:
    model: str
    lissom_seconds: list[float]
    """For each batch."""
    peer_seconds: list[float]
    error: float

    @property
    def speedups(self) -> list[float]:
        pairs = zip(self.peer_seconds, self.lissom_seconds, strict=True)
        return [peer / own for peer, own in pairs]


def _datasets() -> dict[str, tuple[Array, Array]]:
    from sklearn import datasets

    rows, rng = _TRAINING_ROWS + max(BATCHES), np.random.default_rng(0)
    classes = functools.partial(datasets.make_classification, rows, random_state=0)
    x, y = datasets.make_friedman1(rows, 20, noise=1, random_state=0)
    categories = rng.integers(20, size=(rows, 6))
    effects = rng.standard_normal((20, 6))[categories, range(6)].sum(1)
    tables = {
        "binary": classes(30, n_informative=15),
        "ten classes": classes(50, n_informative=20, n_classes=10),
        "rare class": classes(100, n_informative=10, weights=[0.98]),
        "regression": (x, y),
        "missing": (np.where(rng.random(x.shape) < 0.1, np.nan, x), y),
        "categories": (np.hstack([categories, x]), y + 2 * effects),
    }
    return {name: (x.astype(np.float32), y) for name, (x, y) in tables.items()}


def exported(model: Any, x: Array, **options: object) -> Any:
    """A trained estimator as an ONNX model for rows like those of `x`, without ZipMap."""
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if type(model).__module__.startswith("xgboost"):
        return onnxmltools.convert_xgboost(model, initial_types=types)
    if type(model).__module__.startswith("lightgbm"):
        return onnxmltools.convert_lightgbm(model, initial_types=types, zipmap=False)
    options |= {"zipmap": False} if hasattr(model, "classes_") else {}
    return skl2onnx.to_onnx(model, x[:1], options=options or None)


def _models() -> Iterator[tuple[str, bytes, Array]]:
    """Each model's title and file, and rows that it was not trained on."""
    import lightgbm
    import xgboost
    from sklearn import ensemble

    tables = _datasets()

    def trained(title: str, data: str, model: Any, **fitting: Any) -> tuple[str, bytes, Array]:
        x, y = tables[data]
        model.set_params(random_state=0).fit(x[:_TRAINING_ROWS], y[:_TRAINING_ROWS], **fitting)
        return title, exported(model, x).SerializeToString(), x[_TRAINING_ROWS:]

    forest = functools.partial(ensemble.RandomForestClassifier, n_jobs=_THREADS)
    yield trained("Random forest, 100 full trees", "binary", forest())
    yield trained("Random forest, depth 8, 10 classes", "ten classes", forest(max_depth=8))
    extra = ensemble.ExtraTreesRegressor(50, n_jobs=_THREADS)
    yield trained("Extra trees, 50 full trees", "regression", extra)
    boosting = ensemble.GradientBoostingRegressor(max_features=0.3)
    yield trained("Gradient boosting, 100 of depth 3", "regression", boosting)
    yield trained("XGBoost, 100 of depth 6, a rare class", "rare class", xgboost.XGBClassifier())
    deep = xgboost.XGBRegressor(n_estimators=300, max_depth=8, learning_rate=0.03)
    yield trained("XGBoost, 300 of depth 8, missing values", "missing", deep)
    light = lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1)
    yield trained("LightGBM, 300 of 31 leaves, 10 classes", "ten classes", light)
    light = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1)
    title = "LightGBM, 100 of 31 leaves, categories"
    yield trained(title, "categories", light, categorical_feature=[*range(6)])


def _engines(model: bytes) -> list[Callable[[Any], Any]]:
    peer = import_peer(REFERENCE)
    options = peer.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = _THREADS, 3
    sessions = (package.InferenceSession(model, options) for package in (lissom, peer))
    return [functools.partial(session.run, None) for session in sessions]


def _call_all(engine: Callable[[Any], Any], feeds: Sequence[dict[str, Array]]) -> None:
    for feed in feeds:
        engine(feed)


def _measure(title: str, engines: Sequence[Callable[[Any], Any]], x: Array) -> Row:
    own, peer = [], []
    for batch in BATCHES:
        batches = x[: max(batch, _DISTINCT_ROWS)].reshape(-1, batch, x.shape[1])
        feeds = [{"X": rows} for rows in batches]
        timers = [timer_of(_call_all, engine, feeds) for engine in engines]
        times = time_engines(dict(zip((LISSOM, REFERENCE), timers, strict=True)), 1, _SAMPLES)
        own.append(times[LISSOM].median / len(feeds))
        peer.append(times[REFERENCE].median / len(feeds))
    scores, expected = (engine({"X": x[:10_000]})[-1:] for engine in engines)
    return Row(title, own, peer, relative_error(scores, expected))


def mean_speedup(rows: Sequence[Row]) -> float:
    return statistics.geometric_mean(ratio for row in rows for ratio in row.speedups)


def table(rows: Sequence[Row]) -> Table:
    def cells(row: Row) -> Iterator[str]:
        for seconds, ratio in zip(row.lissom_seconds, row.speedups, strict=True):
            yield f"{float(f'{seconds * 1e6:.3g}'):,g}"
            yield f"{ratio:.1f}"

    sizes = (f"{batch:,} row{'s' * (batch > 1)}, µs" for batch in BATCHES)
    header = ["model", *(title for size in sizes for title in (size, "speed-up")), "error"]
    return Table(header, [[row.model, *cells(row), f"{row.error:.1e}"] for row in rows])


def stored_rows() -> list[Row]:
    return [Row(**fields) for fields in json.loads(STORED.read_text(encoding="utf-8"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true", help="store the median of three runs")
    publishes = parser.parse_args().publish
    warnings.simplefilter("ignore")  # the converters' own
    cases = [(title, _engines(model), x) for title, model, x in _models()]

    def run() -> list[Row]:
        rows = [_measure(*case) for case in cases]
        print(table(rows).text(), end="\n\n", flush=True)
        return rows

    if publishes:
        rows = median_run(run, mean_speedup)
        STORED.write_text(json.dumps([*map(asdict, rows)], indent=1) + "\n", encoding="utf-8")
    else:
        run()


if __name__ == "__main__":
    main()
