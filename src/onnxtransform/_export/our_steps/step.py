"""One fitted step as nodes: columns to inputs, the model, and its outputs back to columns."""

from typing import Any

import onnx
from onnx import TensorProto, helper
from sklearn.base import is_classifier

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import DType, Shape, TensorType, known_sizes, passed_as
from onnxtransform._engine.binding import fixed_rows
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Schema
from onnxtransform._export.fields import Field, matrix_fields
from onnxtransform._export.merge import include
from onnxtransform._export.our_steps.bindings import Exported, check_exportable, export
from onnxtransform._export.our_steps.classes import append_classes
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._tasks.classify import LABEL, Classify
from onnxtransform._tasks.contributions.task import Explain


def check_step(prepared: Prepared, schema: Schema) -> None:
    for binding in schema.bindings:
        check_exportable(binding, prepared.slot(binding))


def append_step(
    add: Builder, step: Any, fields: list[Field], names: dict[str, str] | None = None
) -> list[Field]:
    """Append one of our fitted steps to a graph that has the fitted table's columns.

    ``names`` is filled with the new names of the model's tensors, unless they are inside a loop.
    """
    schema = step._schema
    if isinstance(step._task, Explain):
        raise SchemaError(
            "A graph cannot hold contributions, since ONNX has no operator for them.",
            "leave Contributions out of outputs, and ask the exported model for them.",
        )
    if isinstance(step._task, Classify) and LABEL in schema.requests:
        raise SchemaError(
            "A graph cannot hold the labels of a model that came by name.",
            "export an OnnxClassifier, or name the tensor with outputs=.",
        )
    outputs = _append_model(add, step._reopen()[0], schema, fields, names)
    if is_classifier(step):
        by_role = dict(zip(schema.requests, outputs, strict=True))
        kind, own = step._meaning()
        return append_classes(add, by_role, kind, own, step._order_, step.classes_)
    kept = [fields[place] for place in ColumnIndex(schema.columns_in).positions(schema.keep)]
    return [*kept, *(field for output in outputs for field in output)]


def _append_model(
    add: Builder,
    prepared: Prepared,
    schema: Schema,
    fields: list[Field],
    names: dict[str, str] | None,
) -> list[list[Field]]:
    """``fields`` are the columns of the fitted table, in its order. Returns each output's."""
    check_step(prepared, schema)
    index, feeds = ColumnIndex(schema.columns_in), dict[str, Exported]()
    for binding in schema.bindings:
        if binding.columns:
            columns = [fields[place] for place in index.positions(binding.columns)]
            feeds.update(export(binding, add, prepared.slot(binding), columns))
    rows = _row_count(add, next((each.tensor for each in feeds.values()), fields[0].tensor))
    fixed = fixed_rows(schema.bindings)
    least = schema.batching.least_rows
    if schema.batching.alone_because or fixed or least > 1:
        results = _row_by_row(add, prepared, schema, feeds, rows, fixed or least)
    else:
        results = _run(add, prepared, schema, feeds, rows, names)

    columns_out = []
    for output, own, tensor in zip(schema.outputs, schema.result_names, results, strict=True):
        dtype, cell = _cell(output)
        if output.width == len(own):
            columns_out.append(matrix_fields(own, add.reshape(tensor, [-1, len(own)]), dtype))
        else:
            columns_out.append([Field(own[0], tensor, dtype, cell, None)])
    return columns_out


def _cell(output: OutputColumn) -> tuple[DType, Shape]:
    kind = output.type
    if not isinstance(kind, TensorType):
        raise SchemaError(
            f"Output {output.name!r} is a {kind}, and only tensors can be exported.",
            "leave it out with outputs=[...].",
        )
    return passed_as(kind.dtype), known_sizes(kind.shape or ())


def _row_count(add: Builder, tensor: str) -> str:
    return add.slice(add("Shape", tensor), 0, 1, 0)


def _run(
    add: Builder,
    prepared: Prepared,
    schema: Schema,
    feeds: dict[str, Exported],
    rows: str,
    names: dict[str, str] | None = None,
) -> list[str]:
    """One run of the model. Feeds and results have their rows on the first axis."""
    inputs = {}
    for binding in schema.bindings:
        fed = feeds if binding.columns else export(binding, add, prepared.slot(binding), [])
        for name in binding.fed_inputs:
            value, rank = fed[name]
            if binding.row_axis is None:
                inputs[name] = add.along("Squeeze", value, [0])
            else:
                value = value if binding.columns else _repeated(add, value, rows)
                inputs[name] = add.move_axis(value, rank + 1, 0, binding.row_axis)

    tensors, results = include(add, prepared.graph.to_model(), inputs, names), []
    for output, result in zip(schema.outputs, prepared.results, strict=True):
        value, cell = tensors[result.index], _cell(output)[1]
        if output.row_axis is None:
            value = add.along("Unsqueeze", value, [0])
        elif output.row_axis:
            value = add.move_axis(value, len(cell) + 1, output.row_axis, 0)
        if output.reshape or None not in cell:
            sizes = [add.integers([-1 if size is None else size for size in cell])] * bool(cell)
            value = add("Reshape", value, add("Concat", rows, *sizes, axis=0))
        results.append(value)
    return results


def _repeated(add: Builder, row: str, count: str) -> str:
    zero = helper.make_tensor("zero", TensorProto.INT64, [1], [0])
    return add("Gather", row, add("ConstantOfShape", count, value=zero), axis=0)


def _row_by_row(
    add: Builder,
    prepared: Prepared,
    schema: Schema,
    feeds: dict[str, Exported],
    rows: str,
    copies: int,
) -> list[str]:
    """Put a model with a fixed batch size into a Loop, which frees the batch axis."""
    row, go_on = add.fresh("row"), add.fresh("go_on")
    body = onnx.GraphProto(name=add.fresh("one_row"))
    body.input.append(helper.make_tensor_value_info(row, TensorProto.INT64, []))
    body.input.append(helper.make_tensor_value_info(go_on, TensorProto.BOOL, []))
    inner = add.inside(body)
    count = inner.integers([copies])
    places = inner("Expand", row, count)
    own = {
        name: each._replace(tensor=inner("Gather", each.tensor, places, axis=0))
        for name, each in feeds.items()
    }
    body.output.append(
        helper.make_tensor_value_info(inner("Identity", go_on), TensorProto.BOOL, [])
    )
    for output, value in zip(
        schema.outputs, _run(inner, prepared, schema, own, count), strict=True
    ):
        dtype, cell = _cell(output)
        first = inner("Gather", value, inner.integers(0), axis=0)
        body.output.append(helper.make_tensor_value_info(first, element_type(dtype), cell))
    results = [add.fresh(output.name) for output in schema.outputs]
    limits = [add.along("Squeeze", rows, [0]), add.constant(True)]
    add.graph.node.append(helper.make_node("Loop", limits, results, body=body))
    return results
