import importlib.util
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The extra "test" leaves Spark out, and "dev" has it.
collect_ignore = [] if importlib.util.find_spec("pyspark") else ["tables/lazy/test_spark.py"]


def _to_pandas(table):
    """As people hold data in pandas: lists in object cells, and nullable integers."""
    import pandas as pd

    def column(values):
        if pa.types.is_nested(values.type):
            return pd.Series(values.to_pylist(maps_as_pydicts="strict"), dtype=object)
        if pa.types.is_integer(values.type) and values.null_count:
            return pd.Series(pd.array(values.to_pylist()))
        return values.to_pandas()

    return pd.DataFrame({name: column(table[name]) for name in table.column_names})


@pytest.fixture(params=["pandas", "arrow", "polars"])
def table(request):
    """Makes a table of each library from {name: list or Arrow array}."""
    convert = {"pandas": _to_pandas, "arrow": lambda t: t, "polars": pl.from_arrow}[request.param]
    return lambda columns: convert(pa.table(columns))


@pytest.fixture(params=["ort", "stream"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    """An estimator without a random_state draws from NumPy's global generator."""
    np.random.seed(0)
