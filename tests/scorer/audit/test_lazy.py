"""Lazy tables are counted chunk by chunk, in memory that does not grow."""

import pyarrow as pa
import pytest

from onnxtransform import OnnxClassifier, OnnxTransformer, SchemaError
from tests.helpers import run_python, save
from tests.marks import needs_linux
from tests.scorer.audit.tables import SEEN, SPOILT, counts, encoder_model
from tests.tables.lazy.test_local import lazy  # noqa: F401

EXPECTED = {"city": SEEN["city"]}


def test_every_engine_gives_the_counts_of_the_whole_table(lazy):  # noqa: F811
    step = OnnxTransformer(encoder_model(zeros=0))
    assert counts(step.audit(lazy(pa.table(SPOILT)))) == EXPECTED


def test_a_lazy_table_without_rows_has_counts_of_zero(lazy):  # noqa: F811
    step = OnnxTransformer(encoder_model()).fit(SPOILT[:1])
    assert counts(step.audit(lazy(pa.table(SPOILT)[:0]))) == {"city": (0, 0, [])}


def test_a_lazy_table_that_lacks_a_column_is_refused_at_once():
    step = OnnxClassifier(encoder_model(), proba="y").fit(SPOILT[:1])
    with pytest.raises(SchemaError, match="lacks 'city'"):
        step.audit(pa.table(SPOILT).drop_columns("city").to_reader())


@pytest.mark.slow
def test_the_partitions_of_dask_add_up():
    frame = pytest.importorskip("dask.dataframe").from_pandas(SPOILT, 3)
    assert counts(OnnxTransformer(encoder_model()).audit(frame)) == EXPECTED


@pytest.mark.slow
@needs_linux("a peak of memory in /proc")
def test_ten_million_distinct_values_stay_inside_the_limit(tmp_path):
    code = """
        import re, sys, numpy as np, pandas, pyarrow as pa, pyarrow.compute
        from onnxtransform import OnnxTransformer

        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

        def batches():
            for start in range(0, 10**7, 10**4):
                numbers = np.arange(start, start + 10**4)
                numbers[::5000] = -1
                yield pa.record_batch({"city": pa.array(numbers).cast(pa.string())})

        step = OnnxTransformer(sys.argv[1], memory_limit="48MiB").fit(first := next(batches()))
        before = peak()
        found = step.audit(pa.RecordBatchReader.from_batches(first.schema, batches())).iloc[0]
        print(found["unknown"], found["commonest"][0], peak() - before)
    """
    unknown, commonest, grown = run_python(code, save(encoder_model(), tmp_path / "m.onnx")).split()
    assert (unknown, commonest) == ("10000000", "-1")
    assert float(grown) < 48
