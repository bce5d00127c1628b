"""Compare the one native call for a few rows with the general path, on plain rows and on odd ones."""

import collections
import datetime
import decimal
import enum
import functools
import math
import warnings

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from onnxtransform import (
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    OnnxTransformError,
    to_onnx,
)
from onnxtransform._model.metadata import MISSING_INTEGER, MISSING_TEXT, NONE_TEXT
from tests.export.everyday import PIPELINES

METHODS = ("predict", "predict_proba", "decision_function", "transform")


class Town(enum.StrEnum):
    OSLO = "Oslo"


class Loud(float):
    def __float__(self):
        return 7.0


ODD_CELLS = [
    *(None, math.nan, np.float64("nan"), np.float32("nan"), pd.NA, pd.NaT, True, False, np.True_),
    *(0, -0.0, -1, 3.0, 0.5, 255, 256, 2**24 + 1, 2.0**24 + 1, 2**31, 2**53 - 1, 2**53 + 1, 2**70),
    *(1e-320, 1e30, 3.5e38, 1e300, -1e300, math.inf, -math.inf, Loud(2), decimal.Decimal("1.5")),
    *(np.float64(0.1), np.float32(0.1), np.float16(2), np.int64(3), np.int8(3), np.uint64(2**63)),
    *(MISSING_INTEGER, MISSING_INTEGER + 1, float(MISSING_INTEGER), MISSING_TEXT, NONE_TEXT),
    *("", "1", "Oslo", "Köln", "oslo ", "Oslo\0", "\ud800", "x" * 300, b"Oslo", np.str_("Oslo")),
    *(datetime.date(2020, 1, 2), np.datetime64("2020-01-02"), np.timedelta64(3), np.longlong(3)),
    *(Town.OSLO, [1.0], [], {"a": 1}, np.array(1.0), np.ones(1), pd.Timestamp(0), 1j),
]


@functools.cache
def fitted_export(name):
    source, X = PIPELINES[name].fitted(150)
    kind = OnnxClassifier if is_classifier(source) else OnnxTransformer
    return OnnxRegressor if is_regressor(source) else kind, to_onnx(source, X), X


def general(estimator):
    """The same estimator, which never takes the native call."""
    twin = estimator._twin()
    twin._few_rows = lambda *arguments, **options: None
    return twin


def is_native(estimator, method, X):
    """Whether the general path stays out of this call."""
    twin, calls = estimator._twin(), []
    twin._score = lambda *arguments, **options: (
        calls.append(1) or estimator._score(*arguments, **options)
    )
    outcome(twin, method, X)
    return not calls


def bits(result):
    if isinstance(result, list):
        return [*map(bits, result)]
    assert type(result) is np.ndarray and result.flags.writeable
    if result.dtype == object:
        return result.shape, [(type(cell), repr(cell)) for cell in result.ravel()]
    plain = np.where(np.isnan(result), np.nan, result) if result.dtype.kind == "f" else result
    return result.dtype, result.shape, plain.tobytes()


def outcome(estimator, method, X):
    """The result's bits, or the whole error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = bits(getattr(estimator, method)(X))
        except OnnxTransformError as error:
            found = type(error), str(error), error.row, error.column
    return found, [str(each.message) for each in caught]


def methods_of(estimator):
    return [each for each in METHODS if hasattr(estimator, each)]


def odd_table(random, rows):
    """A few of these dicts in any form of table, mostly with something unusual in it."""
    some = [dict(each) for each in random.choices(rows, k=random.choice([1, 1, 1, 2, 5]))]
    for _ in range(random.choice([0, 1, 1, 1, 2])):
        row = random.choice(some)
        row[random.choice([*row])] = random.choice(ODD_CELLS)
    form = random.random()
    if form < 0.2:
        return [[*row.values()] for row in some]
    if form < 0.3:
        cells = np.empty((len(some), len(some[0])), object)
        for place, cell in enumerate(cell for row in some for cell in row.values()):
            cells[divmod(place, len(some[0]))] = cell
        return cells
    if form < 0.35:
        del some[-1][random.choice([*some[-1]])]
    elif form < 0.4:
        some[0] = {"other": random.choice(ODD_CELLS), **dict(reversed(some[0].items()))}
    elif form < 0.45:
        some[-1] = collections.defaultdict(float, [*some[-1].items()][random.randrange(2) :])
    return some[0] if len(some) == 1 and random.random() < 0.7 else some


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def odd_array(random, rows):
    """A few of these dicts of numbers, in any type and layout."""
    values = np.array(
        [[*row.values()] for row in random.choices(rows, k=random.choice([1, 1, 3]))], float
    )
    if random.random() < 0.5:
        odd = [math.nan, math.inf, -1, 0, 2**24 + 1, 2**53, 2**60, 1e300, MISSING_INTEGER]
        values[0, random.randrange(values.shape[1])] = random.choice(odd)
    with np.errstate(all="ignore"):
        values = values.astype(random.choice([*"ddddffqqiB?e", ">f8"]))
    forms = [values, values, np.asfortranarray(values), values[::-1, ::-1], values[:, 1:]]
    forms += [np.broadcast_to(values[0], values.shape), unaligned(values)]  # both are read-only
    return random.choice(
        [*forms, np.ma.masked_equal(values, values[0, 0]), values[0], values[None]]
    )


def check_like_the_general_path(estimator, X, random, count):
    rows, slow = X.to_dict("records"), general(estimator)
    has_numbers = all(dtype.kind in "biuf" for dtype in X.dtypes)
    for _ in range(count):
        make = odd_array if has_numbers and random.random() < 0.4 else odd_table
        table, method = make(random, rows), random.choice(methods_of(estimator))
        assert outcome(estimator, method, table) == outcome(slow, method, table), (method, table)


def check_like_a_batch(estimator, X, count):
    """For a plan without a session. ONNX Runtime's own sums may depend on the batch."""
    rows = X.to_dict("records")
    assert len(rows) > 64
    for method in methods_of(estimator):
        whole = getattr(estimator, method)(rows)
        for some in (slice(2, 7), *(slice(at, at + 1) for at in range(count))):
            expected = [each[some] for each in whole] if isinstance(whole, list) else whole[some]
            assert bits(getattr(estimator, method)(rows[some])) == bits(expected), (method, some)


def program_of(estimator):
    engine = estimator._engine()
    return engine.usual_plan(engine.usual_reserve).program
