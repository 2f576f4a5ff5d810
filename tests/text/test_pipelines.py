"""Whole scikit-learn pipelines, as skl2onnx exports them by default."""

import numpy as np
import pytest
import skl2onnx
from skl2onnx.common.data_types import (
    DictionaryType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn import compose, ensemble, linear_model, naive_bayes, pipeline, preprocessing
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from support.onnx_models import onnxruntime
from text.oracle import check, strings

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
WORDS = ["the", "Cat", "sat", "on", "mat", "dog,", "naïve", "ran", "far.", "x2", "I", "and"]
TEXTS = strings(*(" ".join(RNG.choice(WORDS, n % 9 + 1)) for n in range(60)))
NEW_TEXTS = strings("", "Unseen words only", "THE DOG sat, sat and sat", "É", *TEXTS[:9])
TABLE = RNG.choice(WORDS, (60, 3)).astype(object)
NEW_TABLE = np.vstack([TABLE[:9], ["", "unseen", "the"], [None, np.nan, "Cat"]])
LABELS = RNG.choice(["neg", "pös", "none"], 60)


def exported(types, x, *steps, **options):
    model = pipeline.make_pipeline(*steps).fit(x, LABELS)
    options = {type(steps[0]): options} if options else None
    return skl2onnx.convert_sklearn(model, initial_types=types, options=options)


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (TfidfVectorizer(), {}),
        (TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True), {"tokenexp": r"\b\w\w+\b"}),
        (CountVectorizer(stop_words=["the"], binary=True), {"separators": [" ", "[.,]"]}),
        (CountVectorizer(analyzer="char", lowercase=False), {}),
        (CountVectorizer(), {"keep_empty_string": True}),
    ],
    ids=str,
)
def test_text(vectorizer, options):
    types, classifier = [("x", StringTensorType([None, 1]))], naive_bayes.MultinomialNB()
    model = exported(types, TEXTS, vectorizer, classifier, locale="C.UTF-8", **options)
    check(model, NEW_TEXTS[:, None], NEW_TEXTS[:1, None], NEW_TEXTS[2:3, None])


def test_columns_of_text_categories_and_numbers():
    ordinal = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", drop="first"), [0, 1]),
        (ordinal, [2]),
        (TfidfVectorizer(lowercase=False), 3),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [4]),
    )
    numbers = RNG.integers(5, size=(60, 1))
    x = np.hstack([TABLE, TEXTS[:, None], numbers])
    types = [("x", StringTensorType([None, 4])), ("number", Int64TensorType([None, 1]))]
    model = exported(types, x, columns, ensemble.RandomForestClassifier(5, random_state=0))
    new = np.hstack([NEW_TABLE, NEW_TEXTS[:11, None]])
    session = check(model, (("x", new), ("number", numbers[:11] + 1)))
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    for ours, theirs in zip(session.get_outputs(), oracle.get_outputs(), strict=True):
        assert (ours.type, ours.shape) == (theirs.type, theirs.shape)


def test_hashed_features():
    hasher = FeatureHasher(32, input_type="string", dtype=np.float32)
    types = [("x", StringTensorType([None, 3]))]
    check(exported(types, TABLE, hasher, linear_model.LogisticRegression()), NEW_TABLE)


def test_dicts():
    dicts = [dict.fromkeys(row, 1.0) for row in TABLE]
    types = [("x", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = exported(types, dicts, DictVectorizer(), linear_model.LogisticRegression())
    check(model, dicts[0], {"unseen": 2.0, "the": -1.0})
