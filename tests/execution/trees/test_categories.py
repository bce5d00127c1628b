"""What depends on one categorical column is gathered by code, with the results of ONNX Runtime."""

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVR

from onnxtransform import CastError, ExecutionError, Input, OnnxTransformer
from onnxtransform._execution.ort.session import Session
from tests.helpers import columns, model, weights

# Lengths around those at which the lookup changes its way, and long ones that differ in the middle.
WORDS = [
    "",
    "a",
    "0",
    "é",
    "seven 7",
    "eight 88",
    "nine 9999",
    "日本語のテキスト",
    "x" * 16,
    "x" * 17,
]
WORDS += [f"http://example/{i}/index.html" for i in range(3)]
STRANGERS = ["b", "A", "a ", "a\0", "1", "x" * 18, "eight 89", "http://example/7/index.html"]


def frame(rows, words=WORDS, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.standard_normal((2, rows)).astype(np.float32)
    a[::11] = np.nan
    texts = {
        "s": np.array(words, object)[random.integers(len(words), size=rows)],
        "t": np.array([f"t{i}" for i in range(300)], object)[random.integers(300, size=rows)],
    }
    return pd.DataFrame({"a": a, "b": b, **texts, "i": random.integers(-2, 5, rows)})


TRAINING = frame(3000)
EFFECT = (
    TRAINING.s.str.len() % 3 + TRAINING.t.str[1:].astype(int) % 7 / 3 + TRAINING.b + TRAINING.i / 4
)
ONE_HOT = {"handle_unknown": "ignore", "sparse_output": False}
ENCODERS = {
    "one-hot": lambda: OneHotEncoder(**ONE_HOT),
    "first dropped": lambda: OneHotEncoder(drop="first", **ONE_HOT),
    "scaled": lambda: make_pipeline(OneHotEncoder(**ONE_HOT), StandardScaler()),
    "imputed": lambda: make_pipeline(
        SimpleImputer(missing_values="", strategy="constant", fill_value="a"), OrdinalEncoder()
    ),
    "target": lambda: TargetEncoder(target_type="continuous"),
}
MODELS = {
    "logistic": (lambda: LogisticRegression(max_iter=20), EFFECT > 2, "FoldedLinear"),
    "softmax": (
        lambda: LogisticRegression(max_iter=20),
        EFFECT.round().clip(1, 4).astype(str),
        "FoldedLinear",
    ),
    "ridge": (Ridge, EFFECT, "FoldedLinear"),
    "MatMul": (lambda: SGDClassifier(random_state=0), EFFECT > 2, "Dense"),
    "boosted": (
        lambda: GradientBoostingRegressor(n_estimators=9, max_depth=6, max_features=0.2),
        EFFECT,
        "Trees",
    ),
    "forest": (lambda: RandomForestClassifier(3), EFFECT > 2, "Trees"),
    "other": (lambda: SVR(max_iter=5), EFFECT, "Categories"),
}
pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Found unknown categories"),
]


def exported(encoder, name="ridge"):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    parts = (numbers, ["a", "b"]), (encoder, ["s", "t"]), (OneHotEncoder(**ONE_HOT), ["i"])
    make, y, _ = MODELS[name]
    pipeline = make_pipeline(make_column_transformer(*parts), make())
    return to_onnx(pipeline.fit(TRAINING, y.astype(int) if y.dtype == bool else y), TRAINING[:1])


def pair(proto, table, **options):
    return [OnnxTransformer(proto, backend=b, **options).fit(table) for b in ("auto", "ort")]


def assert_same(result, expected):
    result, expected = columns(result), columns(expected)
    assert list(result) == list(expected)
    for name, cells in expected.items():
        if not any(isinstance(each, float) for each in cells):
            assert result[name] == cells
            continue
        # Sums differ by rounding, which follows the largest terms.
        wanted = np.array(cells, float)
        atol = 1e-5 * np.abs(wanted[np.isfinite(wanted)]).max()
        np.testing.assert_allclose(np.array(result[name], float), wanted, rtol=0, atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_pipelines_give_the_results_of_onnx_runtime(encoder, name):
    proto, table = exported(ENCODERS[encoder](), name), frame(700, WORDS + STRANGERS, seed=1)
    native, plain = pair(proto, table)
    assert MODELS[name][2] in native.plan_.native
    assert not {"OneHotEncoder", "LabelEncoder"} & set(native.profile(table).operator)
    expected = plain.transform(table)
    assert_same(native.transform(table), expected)
    assert_same(pd.concat([native.transform(table[:2]), expected[2:]]), expected)
    assert_same(native.set_params(backend="stream").fit(table).transform(table), expected)


@pytest.fixture(scope="module")
def ridge():
    return exported(OneHotEncoder(**ONE_HOT))


def arrow(kind):
    def convert(table):
        whole = pa.table(table.astype({"s": object}))
        cells = whole["s"].cast(pa.string()).combine_chunks()
        cells = (
            cells.dictionary_encode().cast(kind)
            if pa.types.is_dictionary(kind)
            else cells.cast(kind)
        )
        return whole.set_column(2, "s", pa.chunked_array([cells[:0], cells[:33], cells[33:]]))

    return convert


FORMS = {
    "pandas": lambda t: t,
    "object": lambda t: t.astype({"s": object}),
    "categorical": lambda t: t.astype({"s": "category", "i": "category"}),
    "unused categories": lambda t: t.astype(
        {"s": pd.CategoricalDtype([*map(str, range(2, 999)), *WORDS, *STRANGERS])}
    ),
    "bytes": lambda t: t.assign(
        s=[each.encode() if isinstance(each, str) else None for each in t.s]
    ),
    "string": arrow(pa.string()),
    "large string": arrow(pa.large_string()),
    "string view": arrow(pa.string_view()),
    "dictionary": arrow(pa.dictionary(pa.int8(), pa.large_string())),
    "polars": pl.from_pandas,
    "polars categorical": lambda t: pl.from_pandas(t).cast({"s": pl.Categorical}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_hold_text_and_its_nulls(ridge, form):
    whole = frame(600, WORDS + STRANGERS, seed=2)
    table, with_null = (
        FORMS[form](whole),
        FORMS[form](whole.assign(s=whole.s.mask(whole.index == 401))),
    )
    native, plain = pair(ridge, table, batch_size=250)
    assert_same(native.transform(table), plain.transform(table))
    with pytest.raises(CastError, match="Column 's' has a null in row 401"):
        native.transform(with_null)
    for options in ({"handle_missing": "propagate"}, {"inputs": {"s": Input("s", fill="é")}}):
        native, plain = pair(ridge, table, batch_size=250, **options)
        assert_same(native.transform(with_null), plain.transform(with_null))


def test_a_cell_that_is_no_text_is_refused_with_its_row(ridge):
    table = frame(600).astype({"s": object})
    step = OnnxTransformer(ridge).fit(table)
    for cell, message in ((7, "has 7 in row 400"), ("\ud800", "in row 400.*UTF-8")):
        table.loc[400, "s"] = cell
        with pytest.raises(CastError, match=message):
            step.transform(table)


@pytest.mark.parametrize("name", ["ridge", "boosted", "other"])
@pytest.mark.parametrize("rows", [20, 900])
def test_an_unknown_category_fails_where_the_encoder_says_so(name, rows):
    table = frame(rows)
    steps = pair(exported(OneHotEncoder(sparse_output=False), name), table)
    assert_same(*(step.transform(table) for step in steps))
    table.loc[rows - 3, "t"] = "new"
    for step in steps:
        with pytest.raises(
            ExecutionError, match=f"(?s)row {rows - 3}.*Unknown Category.*handle_unknown"
        ):
            step.transform(table)


HOT = 'ai.onnx.ml.OneHotEncoder<cats_strings=["a", "b", "c"]>'
CODE = 'ai.onnx.ml.LabelEncoder<keys_strings=["a", "b"], values_int64s=[1, 2], default_int64=0>'
NAN = (
    'ai.onnx.ml.LabelEncoder<keys_strings=["a", "c"], values_floats=[0.0, 5.0], default_float=nan>'
)
PICK = "p = Gather<axis=1>(s, first) q = Gather<axis=-1>(s, second)"


@pytest.mark.parametrize(
    ("body", "native"),
    [
        (f"y = {HOT}(s)", True),
        (f"y = {CODE}(s)", True),
        (f"c = {CODE}(s) y = Gather(w, c)", True),
        (f"c = {NAN}(s) n = Neg(c) l = Log(c) y = Concat<axis=1>(n, x, l)", True),
        ("e = Equal(s, word) y = Cast<to=11>(e)", True),
        (f"h = {HOT}(s) f = Flatten(h) d = Cast<to=11>(f) y = MatMul(d, doubles)", True),
        (f"c = {NAN}(s) j = Concat<axis=1>(c, x) y = Div(j, three)", True),
        (f"{PICK} c = {NAN}(p) d = {NAN}(q) y = Add(c, d)", True),
        (f"c = {NAN}(s) y = Mul(c, x)", True),
        (f"h = {HOT}(s) y = Reshape(h, long)", True),
        (f"c = {CODE}(s) k = Add(c, second) y = Gather(w, k)", True),
        ("n = Cast<to=7>(x) y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0, 1]>(n)", False),
    ],
)
def test_graphs_written_by_hand(body, native):
    constants = {
        "w": weights(3, 5),
        "doubles": weights(6, 2).astype(np.float64),
        "word": np.array("b", object),
        "three": np.float32(3),
        "first": [0],
        "second": [1],
        "long": [0, -1],
    }
    proto = model(f"(string[N,2] s, float[N,2] x) => (y) {{ {body} }}", **constants)
    random = np.random.default_rng(0)
    letters = list("acd" if "Add(c, second)" in body else "abcd")
    table = pd.DataFrame({"s0": random.choice(letters, 400), "s1": random.choice(letters, 400)})
    table[["x0", "x1"]] = random.standard_normal((400, 2))
    inputs = {
        name: [f"{name}0", f"{name}1"] for name in "sx" if f"{name})" in body or f"{name}," in body
    }
    inputs.pop("s" if not native else "", None)
    steps = pair(proto, table, inputs=inputs)
    assert bool(steps[0].plan_.native) == native
    assert_same(*(step.transform(table) for step in steps))


def test_a_vocabulary_whose_table_would_take_too_long_stays_with_onnx_runtime():
    proto = model(f"(string[N,1] s) => (y) {{ y = {HOT}(s) }}")
    proto.graph.node[0].attribute[0].CopyFrom(
        onnx.helper.make_attribute("cats_strings", map(str, range(30_000)))
    )
    step = OnnxTransformer(proto, layout="nested").fit(table := pd.DataFrame({"s": ["5", "x"]}))
    assert not step.plan_.native
    assert [np.ravel(each).tolist().count(1) for each in columns(step.transform(table))["y"]] == [
        1,
        0,
    ]


@pytest.fixture
def rows_run(monkeypatch):
    """The number of strings in each run of ONNX Runtime."""
    counts, run = [], Session.run

    def counting(self, feeds, control=None):
        counts.extend(len(each) for each in feeds.values() if each.dtype == object)
        return run(self, feeds, control)

    monkeypatch.setattr(Session, "run", counting)
    return counts


@pytest.mark.parametrize("distinct", [40, 20_000])
def test_text_processing_runs_once_for_each_distinct_value(rows_run, distinct):
    random = np.random.default_rng(0)
    texts = [
        " ".join(f"word{i}" for i in random.integers(50, size=n % 9 + 3)) for n in range(distinct)
    ]
    table = pd.DataFrame(
        {
            "text": random.permutation(np.resize(texts, 20_000)),
            "x": random.random(20_000, np.float32),
        }
    )
    parts = make_column_transformer((TfidfVectorizer(), "text"), remainder="passthrough")
    pipeline = make_pipeline(parts, Ridge()).fit(table[:500], table.text[:500].str.len())
    native, plain = pair(to_onnx(pipeline, table[:1]), table, threads=1, batch_size=500)
    assert any(group.per_distinct_value for group in native.plan_.operators)
    expected = plain.transform(table)
    rows_run.clear()
    assert_same(native.transform(table), expected)
    assert sum(rows_run) == (40 if distinct == 40 else pytest.approx(20_000, abs=20))
