"""scikit-learn pipelines with text and categories, against ONNX Runtime through `session.run`.

Run it as `python -m benchmarks.pipelines`. Each classifier has string labels and a ZipMap. The
documents are made up, with Zipf's distribution over 50,000 words.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.publish import RESULTS
from benchmarks.sessions import Case, Feed, SessionBenchmark
from lissom.runtime.inputs import Array

BATCHES = (1, 2000)

_TRAINING_ROWS = 4000
_ROWS = _TRAINING_ROWS + max(BATCHES)
_WORDS = 50_000
_CATEGORIES = {"country": 200, "browser": 12, "plan": 4, "city": 1500, "channel": 30}


def _words(rng: np.random.Generator, count: int) -> Array:
    letters = [*"abcdefghijklmnopqrstuvwxyz"]
    return np.array(
        ["".join(rng.choice(letters, rng.integers(2, 11))) for _ in range(count)], object
    )


def _zipf(rng: np.random.Generator, items: Array, shape: Any) -> Array:
    weights = 1 / np.arange(1, len(items) + 1)
    return np.asarray(rng.choice(items, shape, p=weights / weights.sum()))


def _cases() -> Iterator[Case]:
    import skl2onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, ensemble, linear_model, naive_bayes, pipeline, preprocessing
    from sklearn.feature_extraction import FeatureHasher, text

    rng = np.random.default_rng(0)
    words = _zipf(rng, _words(rng, _WORDS), (_ROWS, 100))
    documents = [" ".join(row[: rng.integers(10, 100)]).capitalize() + "." for row in words]
    columns = {name: _zipf(rng, _words(rng, n), (_ROWS, 1)) for name, n in _CATEGORIES.items()}
    table = {**columns, "numbers": rng.standard_normal((_ROWS, 6), np.float32)}

    def trained(title: str, data: Feed, classes: int, *steps: Any) -> Case:
        labels = rng.choice([f"class {n}" for n in range(classes)], _TRAINING_ROWS)
        x = np.hstack([*data.values()])[:_TRAINING_ROWS]
        model = pipeline.make_pipeline(*steps).fit(x, labels)
        types = [
            (
                name,
                (StringTensorType if x.dtype == object else FloatTensorType)([None, *x.shape[1:]]),
            )
            for name, x in data.items()
        ]
        # ONNX Runtime needs the locale to be installed, and en_US is often not.
        options = {type(x): {"locale": "C.UTF-8"} for x in steps if hasattr(x, "vocabulary_")}
        exported = skl2onnx.convert_sklearn(model, initial_types=types, options=options)
        return title, exported.SerializeToString(), {k: x[_TRAINING_ROWS:] for k, x in data.items()}

    def linear() -> Any:
        return linear_model.LogisticRegression(max_iter=10)

    def encoded(encoder: Any) -> Any:
        count = len(_CATEGORIES)
        parts = (
            (encoder, [*range(count)]),
            (preprocessing.StandardScaler(), [*range(count, count + 6)]),
        )
        return compose.make_column_transformer(*parts)

    texts = {"text": np.array(documents, object)}
    tf_idf = text.TfidfVectorizer(max_features=20_000)
    yield trained(
        "TF-IDF of 20,000 words, logistic regression, 20 classes", texts, 20, tf_idf, linear()
    )
    pairs = text.TfidfVectorizer(ngram_range=(1, 2), max_features=50_000)
    yield trained(
        "TF-IDF of 50,000 words and pairs, logistic regression", texts, 2, pairs, linear()
    )
    counts, bayes = text.CountVectorizer(max_features=5000), naive_bayes.MultinomialNB()
    yield trained("Counts of 5,000 words, naive Bayes, 4 classes", texts, 4, counts, bayes)
    counts = text.CountVectorizer(token_pattern=r"\w+|[^\w\s]", max_features=5000)
    yield trained(
        "Counts of words and punctuation, logistic regression", texts, 3, counts, linear()
    )
    one_hot = encoded(preprocessing.OneHotEncoder(handle_unknown="ignore"))
    yield trained("One-hot columns, logistic regression, 3 classes", table, 3, one_hot, linear())
    ordinal = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    forest = ensemble.RandomForestClassifier(max_depth=8, random_state=0)
    yield trained("Ordinal columns, random forest", table, 2, encoded(ordinal), forest)
    hashed, hasher = (
        {"categories": np.hstack([*columns.values()])},
        FeatureHasher(1024, input_type="string", dtype=np.float32),
    )
    yield trained("Hashed columns, logistic regression", hashed, 2, hasher, linear())


BENCHMARK = SessionBenchmark(_cases, BATCHES, RESULTS / "pipelines.json")

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
