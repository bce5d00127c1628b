"""Copy one model into a graph that is being built."""

import itertools
from collections.abc import Mapping

import onnx
import onnx.version_converter

from onnxtransform._core.errors import ModelError
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder
from onnxtransform._model.ensembles import restore_tables, stored_range
from onnxtransform._model.model import Model
from onnxtransform._model.weights import inline

_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less some room for the rest of the graph


def include(
    add: Builder, model: Model, inputs: Mapping[str, str], names: dict[str, str] | None = None
) -> list[str]:
    """Append the model's nodes and weights, in the builder's opset. Returns its outputs' names.

    ``names`` is filled with the new name of each tensor.
    """
    stored = sum(w.nbytes for t in model.proto.graph.initializer if (w := model.weight_of(t)))
    stored += sum(length for _, length in filter(None, map(stored_range, model.proto.graph.node)))
    if stored + add.graph.ByteSize() > _MOST_BYTES:
        raise ModelError(
            f"With the model {model.files}, the graph would exceed the 2 GB that a ModelProto "
            "holds.",
            "make the model smaller with compress(), or pickle the pipeline instead.",
        )
    restore_tables(model.proto.graph.node, model)
    proto = _in_opset(model, add.opset)
    _upgrade_label_encoders(proto)
    used = {node.domain for node in protos.all_nodes(proto.graph.node)} - {""}
    for domain in used:
        add.require(domain, protos.opset(proto, domain) or 1)

    new = {} if names is None else names
    new.update(inputs)

    def renamed(name: str) -> str:
        return name and (new.get(name) or new.setdefault(name, add.fresh(name)))

    for graph in protos.all_graphs(proto.graph):
        graph.ClearField("value_info")
        sparse = [tensor.values for tensor in graph.sparse_initializer]
        for named in [*graph.input, *graph.output, *graph.initializer, *sparse]:
            named.name = renamed(named.name)
        for node in graph.node:
            node.name = node.name and add.fresh(node.name)
            node.input[:], node.output[:] = (
                map(renamed, [*node.input]),
                map(renamed, [*node.output]),
            )
    for tensor in proto.graph.initializer:
        if tensor.name not in inputs.values():
            add.graph.initializer.append(tensor)
            if weight := model.weight_of(tensor):
                inline(add.graph.initializer[-1], weight)
    add.graph.sparse_initializer.extend(proto.graph.sparse_initializer)
    add.graph.node.extend(proto.graph.node)
    return [value.name for value in proto.graph.output]


def _in_opset(model: Model, opset: int) -> onnx.ModelProto:
    own = protos.opset(model.proto)
    if own in (0, opset):
        return model.proto
    try:
        return onnx.version_converter.convert_version(model.proto, opset)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        newer = "call onnxtransform.to_onnx, which takes the newest opset of all steps."
        raise ModelError(
            f"The model {model.files} cannot be converted from opset {own} to {opset}: "
            f"{str(error).rpartition('failed: ')[2]}",
            newer if own > opset else f"export it again with opset {opset}.",
        ) from None


def _upgrade_label_encoders(proto: onnx.ModelProto) -> None:
    """onnx converts only its own domain, and version 2 of the ML one changed this operator."""
    if protos.opset(proto, "ai.onnx.ml") != 1:
        return
    nodes = [
        n for n in protos.all_nodes(proto.graph.node) if protos.standard_op(n) == "LabelEncoder"
    ]
    types = protos.infer_types(proto) if nodes else {}
    for node in nodes:
        texts = protos.attribute(node, "classes_strings", [])
        codes = list(range(len(texts)))
        if (
            types.get(node.input[0], onnx.TypeProto()).tensor_type.elem_type
            == onnx.TensorProto.INT64
        ):
            default = protos.attribute(node, "default_string", b"_Unused")
            new = {"keys_int64s": codes, "values_strings": texts, "default_string": default}
        else:
            default = protos.attribute(node, "default_int64", -1)
            new = {"keys_strings": texts, "values_int64s": codes, "default_int64": default}
        protos.replace_all(
            node.attribute, itertools.starmap(onnx.helper.make_attribute, new.items())
        )
        next(each for each in proto.opset_import if each.domain == "ai.onnx.ml").version = 2
