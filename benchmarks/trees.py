"""Tree ensembles against ONNX Runtime, through `session.run`: `python -m benchmarks.trees`.

The libraries train the models, and their usual converters export them.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.publish import RESULTS
from benchmarks.sessions import THREADS, Case, SessionBenchmark
from lissom.runtime.inputs import Array

BATCHES = (1, 1000, 100_000)

_TRAINING_ROWS = 10_000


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

    forest = functools.partial(ensemble.RandomForestClassifier, n_jobs=THREADS)
    yield trained("Random forest, 100 full trees", "binary", forest())
    yield trained("Random forest, depth 8, 10 classes", "ten classes", forest(max_depth=8))
    extra = ensemble.ExtraTreesRegressor(50, n_jobs=THREADS)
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


def _cases() -> Iterator[Case]:
    return ((title, model, {"X": x}) for title, model, x in _models())


BENCHMARK = SessionBenchmark(_cases, BATCHES, RESULTS / "trees.json")

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
