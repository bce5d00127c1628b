"""``Contributions`` as an entry of ``outputs``."""

import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn import clone

from onnxtransform import Contributions, OnnxClassifier, OnnxTransformer, SchemaError
from tests.helpers import assert_close, columns
from tests.tasks.contributions.cases import NAMES, PEOPLE, boosted, without_record

LAZY = {
    "polars": (lambda table: pl.from_arrow(table).lazy(), lambda result: result.collect()),
    "reader": (lambda table: table.to_reader(30), lambda result: result.read_all()),
    "dataset": (ds.dataset, lambda result: result.read_all()),
    "duckdb": (lambda table: duckdb.connect().from_arrow(table), lambda result: result.read_all()),
    "dask": (lambda table: dd.from_pandas(table.to_pandas(), 3), lambda result: result.compute()),
}


def step(outputs, classes=2, **options):
    return OnnxTransformer(boosted(classes)[0], outputs=outputs, **options)


def test_alone_it_gives_what_the_method_gives():
    fitted = step(Contributions(), 3).fit(PEOPLE)
    assert fitted.get_feature_names_out().tolist() == NAMES
    assert fitted.transform(PEOPLE).equals(OnnxClassifier(boosted(3)[0]).contributions(PEOPLE))


def test_beside_other_outputs_and_for_several_targets(backend):
    _, source, expected = boosted(3)
    outputs = {"low": Contributions("low"), "label": "label", "mid": Contributions("mid")}
    result = step(outputs, 3, backend=backend).fit_transform(PEOPLE)
    assert list(result) == [*(f"low_{n}" for n in NAMES), "label", *(f"mid_{n}" for n in NAMES)]
    assert result.pop("label").tolist() == source.predict(PEOPLE).tolist()
    assert_close(result, expected[:, 1:], 1e-5)


def test_kept_columns_of_the_same_names_lose_nothing():
    result = step(["label", Contributions()], keep="all").fit_transform(PEOPLE)
    assert list(result) == [*PEOPLE, "label", *(f"contributions_{name}" for name in NAMES)]
    assert result[[*PEOPLE]].equals(PEOPLE)
    assert_close(result.iloc[:, 4:], boosted()[2], 1e-5)


def test_the_nested_layout_gives_one_column():
    result = step(Contributions(), layout="nested").fit_transform(pa.table(PEOPLE))
    assert result.column_names == ["contributions"]
    assert_close(result["contributions"].to_pylist(), boosted()[2], 1e-5)


def test_two_entries_need_two_names():
    with pytest.raises(SchemaError, match="a name of its own"):
        step([Contributions("no"), Contributions("yes")]).fit(PEOPLE)


@pytest.mark.parametrize(
    "kind", ["polars", "reader", "dataset", "duckdb", pytest.param("dask", marks=pytest.mark.slow)]
)
def test_a_lazy_table_is_explained_and_is_a_background(kind):
    (make, collect), table = LAZY[kind], pa.table(PEOPLE.assign(id=range(200)))
    outputs = Contributions(background=make(table))
    older = OnnxTransformer(without_record(boosted()[0]), outputs=outputs, keep=["id"])
    result = pd.DataFrame(columns(collect(older.fit_transform(make(table)))))
    assert result.pop("id").tolist() == list(range(200))
    assert list(result) == NAMES
    assert_close(result, boosted()[2], 1e-5)


def test_one_reader_cannot_be_both_the_table_and_the_background():
    reader = pa.table(PEOPLE).to_reader(30)
    with pytest.raises(SchemaError, match="only once"):
        step(Contributions(background=reader)).fit_transform(reader)


def test_a_pickle_holds_the_covers_and_none_of_the_backgrounds_rows():
    background = PEOPLE[:50].assign(name="a private name")
    fitted = step({"why": Contributions(background=background)}).fit(PEOPLE)
    expected, saved = fitted.transform(PEOPLE), pickle.dumps(fitted)
    assert b"a private name" not in saved
    assert background.age[3].tobytes() not in saved
    assert fitted.outputs["why"].background is background
    loaded = pickle.loads(saved)
    for each in (loaded, pickle.loads(pickle.dumps(loaded)), clone(loaded).fit(PEOPLE)):
        assert each.transform(PEOPLE).equals(expected)
    with pytest.raises(SchemaError, match="pass the table again"):
        loaded.set_params(model=boosted(3)[0]).fit(PEOPLE)


def test_clone_set_params_and_repr():
    fitted = step(Contributions("no", PEOPLE)).fit(PEOPLE)
    assert "Contributions(target='no', background=<DataFrame>)" in repr(fitted.outputs)
    assert "Oslo" not in repr(fitted) + fitted._repr_html_()
    assert clone(fitted).outputs == fitted.outputs != Contributions("no")
    assert_close(clone(fitted).fit_transform(PEOPLE), -boosted()[2], 1e-5)
    fitted.set_params(outputs=Contributions("yes"), threads=1)
    assert_close(fitted.fit_transform(PEOPLE), boosted()[2], 1e-5)


def test_the_cache_keeps_targets_and_backgrounds_apart(tmp_path):
    specs = [Contributions(), Contributions("no"), Contributions(background=PEOPLE[:20])]
    expected = [step(each).fit_transform(PEOPLE) for each in specs]
    for spec, own in [*zip(specs, expected, strict=True)] * 2:
        assert step(spec, cache=tmp_path).fit_transform(PEOPLE).equals(own)
    assert any(tmp_path.iterdir())


def test_the_method_and_the_predictions_share_a_cache(tmp_path):
    model, (_, source, values) = OnnxClassifier(boosted()[0], cache=tmp_path).fit(PEOPLE), boosted()
    for _ in range(2):
        assert_close(model.predict_proba(PEOPLE), source.predict_proba(PEOPLE), 1e-6)
        assert_close(model.contributions(PEOPLE), values, 1e-5)
        assert_close(model.contributions(PEOPLE, target="no"), -values, 1e-5)


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_the_plan_says_what_is_explained_and_by_which_step(backend):
    plan = str(step(Contributions(background=PEOPLE), backend=backend).fit(PEOPLE).plan_)
    for words in ("the margin of class 'yes'", "3 columns of X", "200 rows", "TreeContributions"):
        assert words in plan


def test_rows_of_pythons_own_give_an_array():
    result = step(Contributions()).fit(PEOPLE).transform(PEOPLE.iloc[3].to_dict())
    assert type(result) is np.ndarray
    assert_close(result, boosted()[2][3], 1e-5)
