"""Models that scikit-learn, XGBoost and LightGBM train, against them and against ONNX Runtime."""

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import datasets, ensemble, linear_model, neighbors, svm, tree
from sklearn.base import clone

import lissom
from benchmarks import trees
from support.onnx_models import assert_same, engine_of, onnx_runtime

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

TRAINED = 300
QUIET = {"n_estimators": 12, "verbose": -1, "n_jobs": 1, "min_child_samples": 5}


def dataset(classes=0, features=8, missing=0.0, categories=0):
    x, y = datasets.make_classification(
        2 * TRAINED, features, n_informative=6, n_classes=classes or 2, random_state=0
    )
    rng = np.random.default_rng(0)
    if not classes:
        y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2]
    if categories:
        x[:, 0] = rng.integers(categories, size=len(x))
        y = y + 3 * rng.standard_normal(categories)[x[:, 0].astype(int)]
    return np.where(rng.random(x.shape) < missing, np.nan, x).astype(np.float32), y


def trained(model, data, fitting=None, **options):
    """The estimator, its ONNX model, and rows that it has not seen."""
    (x, y), model = data, clone(model)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    model.fit(x[:TRAINED], y[:TRAINED], **fitting or {})
    return model, trees.exported(model, x, **options), x[TRAINED:]


BY_CATEGORY = {"fitting": {"categorical_feature": [0]}}
FEW_PER_CATEGORY = QUIET | {"min_data_per_group": 2, "cat_smooth": 1}
MODELS = {
    # An even number of trees gives ties, which scikit-learn gives to the first class.
    "forest, binary": (ensemble.RandomForestClassifier(14), {"classes": 2}, {}),
    "forest, ties": (ensemble.ExtraTreesClassifier(21), {"classes": 5}, {}),
    "forest, shallow": (ensemble.RandomForestClassifier(9, max_depth=3), {"classes": 5}, {}),
    "histograms, missing": (
        ensemble.HistGradientBoostingRegressor(max_iter=9),
        {"missing": 0.1},
        {},
    ),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=9), {"classes": 2}, {}),
    "xgboost, binary": (xgboost.XGBClassifier(n_estimators=9, n_jobs=1), {"classes": 2}, {}),
    "xgboost, missing": (
        xgboost.XGBClassifier(n_estimators=9, n_jobs=1),
        {"classes": 3, "missing": 0.1},
        {},
    ),
    "lightgbm, binary": (lightgbm.LGBMClassifier(**QUIET), {"classes": 2, "missing": 0.1}, {}),
    "lightgbm, masks": (
        lightgbm.LGBMRegressor(**FEW_PER_CATEGORY),
        {"categories": 12},
        BY_CATEGORY,
    ),
    "lightgbm, sets": (lightgbm.LGBMRegressor(**FEW_PER_CATEGORY), {"categories": 45}, BY_CATEGORY),
    "svc": (svm.SVC(probability=True), {"classes": 4}, {}),
    "svr": (svm.SVR(), {}, {}),
    "logistic, wide": (linear_model.LogisticRegression(), {"classes": 3, "features": 200}, {}),
    "neighbours": (neighbors.KNeighborsRegressor(), {}, {"optim": "cdist"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_predicts_as_its_library_does(name):
    estimator, data, options = MODELS[name]
    model, exported, x = trained(estimator, dataset(**data), **options)
    engine = engine_of(lissom.compile(exported))
    for rows in (x[:1], x):
        outputs = engine({"X": rows})
        np.testing.assert_allclose(outputs[0].ravel(), model.predict(rows), 1e-4, 1e-5)
        # Its labels are left out, since its rounding breaks ties.
        assert_same(outputs[-1:], onnx_runtime(exported)({"X": rows})[-1:], 1e-4)


def test_the_number_of_a_leaf_is_counted_once():
    classifier = tree.DecisionTreeClassifier()
    model, exported, x = trained(classifier, dataset(classes=4), decision_leaf=True)
    leaves = engine_of(lissom.compile(exported))({"X": x})[-1]
    np.testing.assert_array_equal(leaves.ravel(), model.apply(x))
