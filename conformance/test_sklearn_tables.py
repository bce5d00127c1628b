"""Pipelines on each kind of X, with each container between their steps."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from skl2onnx.sklapi import CastTransformer
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC

from conformance.sklearn_judge import ORDINARY, TARGETS, TRAINING, assert_equal_results
from onnxtransform import to_onnx

NAMES, Y = ["a", "b", "c", "d"], TARGETS["four"]
KINDS = {
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: (X * 1000).astype(np.int64),
    "objects": lambda X: X.astype(object),
    "lists": np.ndarray.tolist,
    "sparse matrix": scipy.sparse.csr_matrix,
    "sparse array": scipy.sparse.csr_array,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "arrow": lambda X: pa.table(list(X.T), NAMES),
}
MODELS = {
    "forest": lambda: make_pipeline(p.MaxAbsScaler(), RandomForestClassifier(3, random_state=0)),
    "machine": lambda: make_pipeline(p.Normalizer(), SVC()),
    "neighbours": KNeighborsClassifier,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", KINDS)
def test_one_row_of_each_kind_of_table(kind, model):
    convert = KINDS[kind]
    source = MODELS[model]().fit(convert(TRAINING), Y)
    assert_equal_results(source, to_onnx(source, convert(TRAINING[:1])), convert(ORDINARY))


def people(numbers):
    frame = pd.DataFrame(numbers, columns=NAMES)
    city = np.array(["Oslo", "Lima", "Pune"])[np.abs(frame.d).astype(int) % 3]
    return frame.assign(a=frame.a.mask(frame.b > 4), city=city, note="From " + city + ", late")


@pytest.mark.parametrize("rows", [1, 90])
@pytest.mark.parametrize("container", ["default", "pandas", "polars"])
def test_each_container_between_nested_steps(container, rows):
    numbers = make_pipeline(SimpleImputer(), make_union(p.RobustScaler(), p.Normalizer("max")))
    encoder = p.OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    columns = make_column_transformer(
        (numbers, ["a", "b"]), (encoder, ["city"]), ("passthrough", ["c"])
    )
    source = make_pipeline(columns, LogisticRegression()).set_output(transform=container)
    source.fit(people(TRAINING), Y)
    assert_equal_results(source, to_onnx(source, people(TRAINING)[:rows]), people(ORDINARY))


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series])
def test_a_pipeline_on_one_column_of_texts(convert):
    texts = people(TRAINING).note.tolist()
    source = make_pipeline(CountVectorizer(), TfidfTransformer(), MultinomialNB()).fit(texts, Y)
    later = convert(["LATE late Oslo", "", "from Quito"])
    assert_equal_results(source, to_onnx(source, convert(texts[:1])), later)


def test_the_cast_of_skl2onnx():
    source = make_pipeline(CastTransformer(), MODELS["forest"]()).fit(TRAINING, Y)
    assert_equal_results(source, to_onnx(source, TRAINING[:1]), ORDINARY)
