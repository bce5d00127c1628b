"""A few rows through a plan of one graph take the one native call, and no lock."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from onnxtransform import CastError, accelerate, configure
from onnxtransform._scorer.scorer import Scorer
from tests.engine.holding import TIMEOUT, hold_batches
from tests.estimators.acceleration.answers import METHODS, assert_same
from tests.export import sources as s
from tests.export.everyday import DENSE, MIXED, customers, logistic, mixed

FRAME, SIGNAL = customers(90, 0)
ROWS = FRAME[MIXED].to_dict("records")


@pytest.fixture(scope="module")
def boosted():
    source = s.fitted(make_pipeline(mixed(), s.lgbm()), FRAME[MIXED], s.target(SIGNAL, "words"))
    return source, accelerate(source, FRAME[MIXED])


def methods_of(fast):
    return [each for each in (*METHODS, "contributions") if hasattr(fast, each)]


def without_general_path(monkeypatch, fast, table):
    """Give each method's result for the whole table, and then take the general path away."""
    batches = {method: np.asarray(getattr(fast, method)(table)) for method in methods_of(fast)}
    monkeypatch.delattr(Scorer, "_score")
    return batches


def test_a_dict_gives_the_bits_of_a_batch(boosted, monkeypatch):
    source, fast = boosted
    for method, batch in without_general_path(monkeypatch, fast, FRAME[MIXED]).items():
        if hasattr(source, method):
            assert_same(batch, getattr(source, method)(FRAME[MIXED]))
        for place, row in enumerate(ROWS[:20]):
            assert_same(getattr(fast, method)(row), batch[place : place + 1], tolerance=0)
        assert_same(getattr(fast, method)(ROWS[:3]), batch[:3], tolerance=0)


def test_so_does_a_row_of_an_array(monkeypatch):
    table = FRAME[DENSE].to_numpy()
    fast = accelerate(make_pipeline(StandardScaler(), logistic()).fit(table, SIGNAL > 0), table)
    for method, batch in without_general_path(monkeypatch, fast, table).items():
        assert_same(getattr(fast, method)(table[4:5]), batch[4:5], tolerance=0)


def test_a_bad_field_is_named(boosted):
    for method in methods_of(boosted[1]):
        with pytest.raises(CastError) as caught:
            getattr(boosted[1], method)(ROWS[0] | {"age": "old"})
        assert (caught.value.column, caught.value.row) == ("age", 0)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, "256MiB"])
def test_a_row_does_not_wait_for_a_large_table(boosted, limit, monkeypatch):
    fast = configure(clone(boosted[1]), memory_limit=limit, threads=2)
    expected = {method: getattr(fast, method)(ROWS[0]) for method in methods_of(fast)}
    started, may_end = hold_batches(monkeypatch)
    with ThreadPoolExecutor(2) as pool:
        large = pool.submit(fast.predict_proba, pd.concat([FRAME[MIXED]] * 400))
        try:
            assert started.wait(TIMEOUT)
            for method in expected:
                found = pool.submit(getattr(fast, method), ROWS[0]).result(TIMEOUT / 2)
                assert_same(found, expected[method], tolerance=0)
        finally:
            may_end.set()
        assert_same(large.result()[:1], expected["predict_proba"], tolerance=0)
