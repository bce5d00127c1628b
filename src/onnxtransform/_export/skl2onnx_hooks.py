"""The functions through which skl2onnx converts one of our steps."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.types import STRING, DType, TensorType, passed_as
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.schema import Schema
from onnxtransform._export.fields import Field, matrix, matrix_fields, width_of
from onnxtransform._export.our_steps.step import append_step
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder, element_type

_USE_OURS = "call onnxtransform.to_onnx(pipeline, X) instead."


def parser_of(step: Any) -> Callable[..., Any]:
    return functools.partial(_declare_outputs, step)


def converter_of(step: Any) -> Callable[..., None]:
    return functools.partial(_convert, step)


def register(kind: type) -> None:
    """skl2onnx's ensembles find their members' converters only in its registry."""
    alias = f"OnnxTransform{kind.__name__}"

    def parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        operator = scope.declare_local_operator(alias, model)
        operator.inputs = inputs
        operator.outputs.extend(_declare_outputs(model, scope, inputs))
        return operator.outputs

    def convert(scope: Any, operator: Any, container: Any) -> None:
        _convert(operator.raw_operator, scope, operator, container)

    # Ensembles set these on their members. A step has only one form of scores.
    options = {
        "zipmap": [True, False, "columns"],
        "raw_scores": [True, False],
        "nocl": [True, False],
    }
    import_extra("skl2onnx", "export").update_registered_converter(
        kind, alias, lambda operator: None, convert, parser=parse, options=options
    )


def skl2onnx_type(dtype: DType, shape: list[int | None]) -> Any:
    types = import_extra("skl2onnx.common.data_types", "export")
    names = {"O": "String", "f": "Double" if dtype == np.float64 else "Float"}
    return getattr(types, f"{names.get(dtype.kind, 'Int64')}TensorType")(shape)


def _dtype(variable: Any) -> DType:
    return onnx.helper.tensor_dtype_to_np_dtype(variable.type.to_onnx_type().tensor_type.elem_type)


def _declare_outputs(step: Any, scope: Any, inputs: list[Any]) -> list[Any]:
    """Declare one matrix, since skl2onnx hands only a step's first output on."""
    schema = step._schema
    dtypes = [passed_as(o.type.dtype) for o in schema.outputs if isinstance(o.type, TensorType)]
    if is_classifier(step):
        label = skl2onnx_type(step.classes_.dtype, [None])
        scores = skl2onnx_type(np.dtype(np.float32), [None, len(step.classes_)])
        outputs = [("label", label), ("probabilities", scores)][: 1 + bool(step._score_kind_)]
        return [scope.declare_local_variable(*each) for each in outputs]
    if schema.keep:
        dtypes += [_dtype(variable) for variable in inputs]
    if (STRING in dtypes and len(set(dtypes)) > 1) or not all(o.width for o in schema.outputs):
        raise SchemaError(
            f"skl2onnx needs one matrix from {step!r}, whose columns make none.", _USE_OURS
        )
    width = len(schema.keep) + sum(output.width for output in schema.outputs)
    return [
        scope.declare_local_variable(
            "variable", skl2onnx_type(np.result_type(*dtypes), [None, width])
        )
    ]


def _convert(step: Any, scope: Any, operator: Any, container: Any) -> None:
    graph, own = onnx.GraphProto(), onnx.GraphProto(name=scope.get_unique_variable_name("step"))
    outer = Builder(graph, container.target_opset, scope.get_unique_variable_name)
    add = outer.inside(own)
    inputs = _input_fields(outer, step._schema, operator.inputs)
    fields = append_step(add, step, inputs)
    if own.sparse_initializer:
        raise SchemaError(f"skl2onnx cannot hold the sparse weights of {step!r}.", _USE_OURS)
    groups = ([fields[:1], fields[1:]] if is_classifier(step) else [fields])[
        : len(operator.outputs)
    ]
    results = {}
    for variable, group in zip(operator.outputs, groups, strict=True):
        # An ensemble declares integer labels for a member, whatever they are, and ignores them.
        dtype = STRING if group[0].dtype == STRING else _dtype(variable)
        results[add.reshape(matrix(add, group, dtype), [-1])] = dtype
    container.initializers.extend(own.initializer)
    own.ClearField("initializer")
    if all(map(_can_be_sorted, own.node)):
        graph.node.extend(own.node)
        values = list(results)
    else:
        values = _as_one_node(outer, own, results, {field.tensor: None for field in inputs})
    for variable, group, value in zip(operator.outputs, groups, values, strict=True):
        shape = outer.integers([-1] if group[0].cell == () else [-1, width_of(group)])
        graph.node.append(onnx.helper.make_node("Reshape", [value, shape], [variable.full_name]))
    for node in graph.node:
        node.name = scope.get_unique_operator_name(node.name or node.op_type)
    container.initializers.extend(graph.initializer)
    container.nodes.extend(graph.node)
    container.node_domain_version_pair_sets.update([("", add.opset), *add.domains.items()])


def _can_be_sorted(node: onnx.NodeProto) -> bool:
    """skl2onnx's sort trips on an omitted input or output, and does not see into subgraphs."""
    return all(node.input) and all(node.output) and not any(protos.subgraphs(node))


def _as_one_node(
    add: Builder, nodes: onnx.GraphProto, results: dict[str, DType], inputs: Iterable[str]
) -> list[str]:
    """Put the nodes into an If that is always taken, and whose condition reads all their inputs."""
    count = add.integers(1)
    for name in inputs:
        count = add("Add", count, add("Size", name))
    never = add.inside(onnx.GraphProto(name=add.fresh("never")))
    for name, dtype in results.items():
        empty = never("Constant", value=onnx.numpy_helper.from_array(np.empty(0, dtype)))
        for branch, output in ((nodes, name), (never.graph, empty)):
            branch.output.append(
                onnx.helper.make_tensor_value_info(output, element_type(dtype), [None])
            )
    outputs = [add.fresh("result") for _ in results]
    condition = add.cast(count, np.dtype(bool))
    add.graph.node.append(
        onnx.helper.make_node(
            "If", [condition], outputs, then_branch=nodes, else_branch=never.graph
        )
    )
    return outputs


def _input_fields(add: Builder, schema: Schema, variables: list[Any]) -> list[Field]:
    names, fields = [str(name) for name in schema.columns_in], []
    for variable in variables:
        tensor, dtype, cell = variable.full_name, _dtype(variable), tuple(variable.type.shape[1:])
        if len(cell) > 1 or (len(names) == 1 and cell not in ((), (1,))):
            own = add("Reshape", tensor, add("Shape", tensor))  # skl2onnx may rename its own
            fields.append(Field(variable.raw_name, own, dtype, cell, None))
        else:
            width = len(names) if len(variables) == 1 and cell == (None,) else (*cell, 1)[0] or 1
            fields += matrix_fields(
                [variable.raw_name] * width, add.reshape(tensor, [-1, width]), dtype
            )
    given = [field.name for field in fields]
    if schema.named and set(names) <= set(given):
        return [fields[place] for place in ColumnIndex(given).positions(names)]
    if len(fields) != len(names):
        raise SchemaError(
            f"skl2onnx gives {len(fields)} columns to a step that was fitted on {len(names)}.",
            _USE_OURS,
        )
    return fields
