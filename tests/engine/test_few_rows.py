"""A few rows take a short way through the engine, and must get what they would in a long table."""

import warnings
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxtransform import (
    CastError,
    Input,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformError,
    SchemaError,
)
from onnxtransform._engine.direct import DirectPath
from tests.helpers import identity, model

CELLS = st.one_of(
    st.floats(),
    st.integers(-300, 300),
    st.sampled_from([None, True, 2**24 + 1, 2**53 + 1, 2**70, 1.0, 1e300, np.float64(2), "a"]),
)
STEPS = {
    (kind, fill): OnnxTransformer(
        identity(f"{kind}[N,2]"), inputs=Input(["a", "b"], fill=fill)
    ).fit([{"a": 1, "b": 0}])
    for kind in ("float", "double", "float16", "int64", "uint8", "bool")
    for fill in (None, 1)
}


def outcome(step, data):
    """The first row's result or the kind of its error, and any warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = np.asarray(step.transform(data))
            found = result.dtype, result[0].tobytes()
        except OnnxTransformError as error:
            found = type(error), str(error).partition(" in row ")[2]
    return found, [str(each.message) for each in caught]


@given(st.sampled_from(list(STEPS)), CELLS, CELLS)
def test_one_dict_gets_what_it_gets_as_cells_of_a_long_table(key, a, b):
    row = {"b": b, "a": a}
    long = pd.DataFrame([row] * 300, dtype=object)
    assert outcome(STEPS[key], [row]) == outcome(STEPS[key], row) == outcome(STEPS[key], long)


@given(
    st.sampled_from(list(STEPS)),
    st.floats(),
    st.floats(),
    st.sampled_from([np.array, pd.DataFrame]),
)
def test_one_row_of_numbers_gets_what_it_gets_in_a_long_table(key, a, b, make):
    short, long = (pd.DataFrame([[a, b]] * rows, columns=["a", "b"]) for rows in (1, 300))
    assert outcome(STEPS[key], make(short)) == outcome(STEPS[key], make(long))


def test_the_short_way_is_taken_for_numbers_and_text_and_builds_no_frame(monkeypatch):
    proto = model("(float[N,1] n, string[N,1] s) => (y, t) { y = Neg(n) t = Identity(s) }")
    step, taken, score = OnnxTransformer(proto).fit({"n": 1, "s": "a"}), [], DirectPath.score
    monkeypatch.setattr(DirectPath, "score", lambda *a: taken.append(score(*a)) or taken[-1])
    monkeypatch.setattr(pd.DataFrame, "__init__", None)
    assert step.transform(OrderedDict(s="b", n=2.5, other=[])).tolist() == [[-2.5, "b"]]
    assert taken[0]


def test_a_result_shares_no_memory_with_x_or_with_another_result():
    proto, x = identity("float[N,2]"), np.ones((1, 2), np.float32)
    step = OnnxTransformer(proto, outputs={"p": "x", "q": "x"}).set_output(transform="pandas")
    result = step.fit_transform(x)
    result.iloc[0, 0] = 5
    assert (result.to_numpy().tolist(), x.tolist()) == ([[5, 1, 1, 1]], [[1, 1]])


def test_a_classifier_takes_one_dict():
    row = {"a": 0.2, "b": 0.8}
    classifier = OnnxClassifier(identity("float[N,2]"), proba="y").fit(row)
    assert classifier.predict(row).tolist() == [1]


def test_a_dict_of_lists_could_be_a_row_or_columns():
    with pytest.raises(SchemaError, match=r"(?s)one row, or columns.*\[X\]"):
        OnnxTransformer(identity("float[N,2]")).transform({"x": [1, 2]})


def test_a_model_with_hundreds_of_inputs():
    names = [f"c{i}" for i in range(300)]
    inputs = ", ".join(f"float[N,1] {name}" for name in names)
    net = model(f"({inputs}) => (y) {{ y = Concat<axis=1>({', '.join(names)}) }}")
    data = pd.DataFrame([range(300)], columns=names, dtype=float)
    assert OnnxTransformer(net).fit_transform(data).values.tolist() == data.values.tolist()


@pytest.mark.parametrize("rows", [1, 300])
def test_a_column_that_binds_by_position_keeps_its_categories_and_its_hint(rows):
    X = pd.DataFrame({"code": [30, 10], "count": [1, 2]})
    inputs = Input(["code", "count"], categories={"code": [10, 20, 30]})
    step = OnnxTransformer(identity("int64[N,2]"), inputs=inputs).fit(X)
    assert step.transform(np.array([[30, 5]] * rows))[0].tolist() == [2, 5]
    with pytest.raises(CastError, match=r"(?s)a null in row 0.*fill="):
        step.transform(np.array([[30, np.nan]] * rows))
