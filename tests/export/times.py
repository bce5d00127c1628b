"""Columns of dates, and small graphs over them that are built with the calendar's own functions."""

import numpy as np
import onnx
import pandas as pd

from onnxtransform._export import outputs
from onnxtransform._export.dates.inputs import with_time_inputs
from onnxtransform._export.features import Feature
from onnxtransform._export.our_steps.inputs import add_inputs
from onnxtransform._export.step import Data, Export, PipelineStep
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._model.metadata import MISSING_TEXT, Metadata
from onnxtransform._tables import read_table
from tests.helpers import plain_ort


def moments(unit, first="1700", last="2250", rows=3000, seed=0):
    """Random dates, the days around every turn of a month in some years, and NaT."""
    ends = np.array([first, last], f"M8[{unit}]").view(np.int64)
    ticks = np.random.default_rng(seed).integers(*ends, rows).view(f"M8[{unit}]")
    months = np.arange("1967-01", "1973-01", dtype="M8[M]").astype(f"M8[{unit}]")
    near = [months + np.timedelta64(days, "D") for days in range(-3, 4)]
    last_ticks = months - np.timedelta64(1, unit)
    return pd.Series(np.concatenate([ticks, *near, last_ticks, np.array(["NaT"], ticks.dtype)]))


def model_of(X, function):
    """``function`` takes a step and a feature for each column, and gives a list of features."""
    add = Builder(onnx.GraphProto(), 18)
    fields = add_inputs(add, read_table(X), [])
    export = Export(add, X, None, None)
    step = PipelineStep(export, None, [*map(Feature, fields)], Data(lambda _: X), True)
    ends, infos = [], []
    for number, feature in enumerate(function(step, *step.inputs)):
        dtype, tensor = feature.field.dtype or np.dtype(np.int64), feature.field.tensor
        tensor = outputs.guarded(step, tensor, dtype) if dtype.kind in "if" else tensor
        ends.append(onnx.helper.make_node("Identity", [tensor], [f"y{number}"]))
        infos.append(
            onnx.helper.make_tensor_value_info(f"y{number}", element_type(dtype), ["N", 1])
        )
    metadata = with_time_inputs(Metadata(), export, fields)
    proto = outputs.model_of(step, ends, infos)
    metadata.write(proto)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def as_fed(column):
    """A column as the manual tells users of plain ONNX Runtime to feed it."""
    if column.dtype.kind in "mM":
        return column.astype("int64").to_numpy()
    return (
        column.to_numpy()
        if column.dtype.kind != "O"
        else column.fillna(MISSING_TEXT).to_numpy(object)
    )


def results(X, function, rows=None):
    """Build the graph on X, and run it in plain ONNX Runtime on X or on other rows."""
    proto, rows = model_of(X, function), X if rows is None else rows
    feeds = {each.name: as_fed(rows[each.name])[:, None] for each in proto.graph.input}
    return [each[:, 0] for each in plain_ort(proto, feeds)]


def assert_same(found, expected):
    assert len(found) == len(expected)
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if theirs.dtype.kind in "iuf":
            theirs = theirs.astype(float).to_numpy() if ours.dtype.kind == "f" else theirs
        else:
            theirs = as_fed(theirs)
        np.testing.assert_array_equal(ours, theirs, f"result {place}")
