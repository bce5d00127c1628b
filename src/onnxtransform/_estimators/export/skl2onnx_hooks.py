"""The three methods through which skl2onnx converts a step that it does not know."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.types import STRING, DType, TensorType, widened
from onnxtransform._model.builder import Builder
from onnxtransform._model.normalize import sorted_nodes
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.export.fields import Field, matrix, matrix_fields, width_of
from onnxtransform._scoring.schema import Schema

_USE_OURS = "call onnxtransform.to_onnx(pipeline, X) instead."


class Skl2OnnxHooks:
    _schema: Schema

    def _export(self, add: Builder, fields: list[Field]) -> list[Field]:
        """Append this step to a graph that has the fitted table's columns."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        raise NotImplementedError

    def onnx_parser(self) -> Callable[..., Any]:
        """For skl2onnx."""
        self._check_fitted()
        return functools.partial(_declare_outputs, self)

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """For skl2onnx. The parser has set the shapes."""
        return lambda operator: None

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx."""
        return functools.partial(_convert, self)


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
    """One matrix, since skl2onnx hands only a step's first output on."""
    schema = step._schema
    dtypes = [widened(o.type.dtype) for o in schema.outputs if isinstance(o.type, TensorType)]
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


def _convert(step: Skl2OnnxHooks, scope: Any, operator: Any, container: Any) -> None:
    graph = onnx.GraphProto()
    add = Builder(graph, container.target_opset, scope.get_unique_variable_name)
    fields = step._export(add, _input_fields(add, step._schema, operator.inputs))
    groups = [fields[:1], fields[1:]] if is_classifier(step) else [fields]
    for variable, group in zip(operator.outputs, groups, strict=False):
        # An ensemble declares integer labels for a member, whatever they are, and ignores them.
        value = matrix(add, group, STRING if group[0].dtype == STRING else _dtype(variable))
        shape = add.integers([-1] if group[0].cell == () else [-1, width_of(group)])
        graph.node.append(onnx.helper.make_node("Reshape", [value, shape], [variable.full_name]))
    if graph.sparse_initializer:
        raise SchemaError(f"skl2onnx cannot hold the sparse weights of {step!r}.", _USE_OURS)
    for node in graph.node:
        node.name = scope.get_unique_operator_name(node.name or node.op_type)
    container.initializers.extend(graph.initializer)
    container.nodes.extend(graph.node)
    container.node_domain_version_pair_sets.update([("", add.opset), *add.domains.items()])
    container.ensure_topological_order = functools.partial(_sort, container)


def _sort(container: Any) -> None:
    """skl2onnx's own sort trips on an omitted input, and does not see what a subgraph reads."""
    given = {each.name for each in [*container.inputs, *container.initializers]}
    container.nodes = sorted_nodes(container.nodes, given)


def _input_fields(add: Builder, schema: Schema, variables: list[Any]) -> list[Field]:
    names, fields = [str(name) for name in schema.columns_in], []
    for variable in variables:
        tensor, dtype, cell = variable.full_name, _dtype(variable), tuple(variable.type.shape[1:])
        if len(cell) > 1 or (len(names) == 1 and cell not in ((), (1,))):
            fields.append(Field(variable.raw_name, tensor, dtype, cell, None))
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
