"""Any type that ONNX Runtime can pass through, with matching data, comes back unchanged."""

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from onnxtransform import OnnxTransformer
from tests.helpers import columns

PLAIN = [*map(np.dtype, "?bBhHiIqQefd"), np.dtype(object)]
NARROW = [
    np.dtype(ml_dtypes.bfloat16),
    np.dtype(ml_dtypes.float8_e4m3fn),
    np.dtype(ml_dtypes.float8_e5m2),
]


def elements(dtype):
    if dtype.kind == "O":
        return st.text(max_size=4), pa.string()
    if dtype.kind == "b":
        return st.booleans(), pa.bool_()
    if dtype.kind in "iu":
        return st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max), pa.from_numpy_dtype(dtype)
    if dtype in NARROW:
        return st.floats(-400, 400).map(lambda x: float(np.array(x).astype(dtype))), pa.float64()
    return st.floats(width=8 * dtype.itemsize, allow_nan=False), pa.float64()


@st.composite
def tensors(draw, dtype, dims):
    sizes = [draw(st.integers(1, 3)) if size is None else size for size in dims]
    count = int(np.prod(sizes))
    flat = draw(st.lists(elements(dtype)[0], min_size=count, max_size=count))
    return np.array(flat, object).reshape(sizes).tolist()


@st.composite
def cases(draw):
    wrappers = draw(
        st.sampled_from([(), (), ("optional",), ("sequence",), ("sequence", "optional")])
    )
    dtype = draw(st.sampled_from(PLAIN if wrappers else PLAIN + NARROW))
    dims = draw(st.lists(st.sampled_from([None, 2, 3]), max_size=3))
    batch = (
        []
        if "sequence" in wrappers
        else draw(st.sampled_from([["N"], ["N"], [1], [4] if not wrappers else [1]]))
    )
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), batch + dims)
    cell, arrow = tensors(dtype, dims), elements(dtype)[1]
    for _ in dims:
        arrow = pa.list_(arrow)
    for wrapper in wrappers:
        if wrapper == "sequence":
            kind, cell, arrow = (
                helper.make_sequence_type_proto(kind),
                st.lists(cell, max_size=2),
                pa.list_(arrow),
            )
        else:
            kind, cell = helper.make_optional_type_proto(kind), st.none() | cell
    return kind, arrow, draw(st.lists(cell, min_size=1, max_size=6))


@pytest.mark.slow
@settings(max_examples=400)
@given(cases(), st.sampled_from(["pandas", "arrow", "polars"]), st.sampled_from(["ort", "stream"]))
def test_identity_returns_its_input(case, library, backend):
    kind, arrow, cells = case
    x, y = (helper.make_value_info(name, kind) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "identity", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    table = pa.table({"x": pa.array(cells, arrow)})
    data = {
        "arrow": table,
        "polars": pl.from_arrow(table),
        "pandas": pd.DataFrame({"x": pd.Series(cells, dtype=object)}),
    }
    result = OnnxTransformer(model, layout="nested", backend=backend).fit_transform(data[library])
    if library == "arrow" and isinstance(result["y"].type, pa.FixedShapeTensorType):
        assert result["y"].combine_chunks().storage.to_pylist() == [
            np.array(c, object).ravel().tolist() for c in cells
        ]
        assert result["y"].type.shape == list(np.shape(cells[0]))
    else:
        assert columns(result) == {"y": cells}
