"""What a model takes and gives, read without its weights."""

from dataclasses import dataclass
from typing import Any

import onnx

from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.public import public
from onnxtransform._core.report import Report, Section
from onnxtransform._core.types import ValueType, type_from_proto
from onnxtransform._model import protos
from onnxtransform._model.model import open_model
from onnxtransform._model.weights import tensor_bytes
from onnxtransform._source.locating import ModelSource, locate


@public
@dataclass(frozen=True, repr=False)
class ModelInfo(Report):
    """The result of :func:`describe`.

    Attributes
    ----------
    inputs, outputs : dict
        Name to type. Initializers that may be overridden are not among the inputs.
    tensors : list of str
        Every value that a node produces. Any of them can be named in ``outputs``.
    opsets : dict
        Domain to version. ONNX's own operators are under ``"ai.onnx"``.
    weight_bytes : int
        The size of all initializers and tensor constants.
    metadata : dict
        ``producer``, ``graph_name``, ``domain``, ``description``, ``version`` and ``custom``.
    """

    inputs: dict[str, ValueType]
    outputs: dict[str, ValueType]
    tensors: list[str]
    opsets: dict[str, int]
    weight_bytes: int
    metadata: dict[str, Any]

    def _sections(self) -> list[Section]:
        facts = {
            **{key: value for key, value in self.metadata.items() if key != "custom" and value},
            "opsets": ", ".join(f"{domain} {version}" for domain, version in self.opsets.items()),
            "weights": format_bytes(self.weight_bytes),
            "tensors": len(self.tensors),
        }
        return [
            Section("Model", (), list(facts.items())),
            Section("Inputs", ("name", "type"), list(self.inputs.items())),
            Section("Outputs", ("name", "type"), list(self.outputs.items())),
            Section("Metadata", (), list(self.metadata["custom"].items())),
        ]


@public
def describe(model: ModelSource) -> ModelInfo:
    """List a model's inputs, outputs, tensors and metadata, without reading its weights.

    Parameters
    ----------
    model : path, bytes or onnx.ModelProto
        Anything that :class:`OnnxTransformer` takes.
    """
    proto = open_model(locate(model)).proto
    graph = proto.graph
    constants = protos.constant_names(graph)
    return ModelInfo(
        inputs={
            value.name: type_from_proto(value.type, value.name)
            for value in graph.input
            if value.name not in constants
        },
        outputs=protos.output_types(proto),
        tensors=list(protos.producers(graph.node)),
        opsets={each.domain or "ai.onnx": each.version for each in proto.opset_import},
        weight_bytes=sum(_size(t) for each in protos.all_graphs(graph) for t in each.initializer),
        metadata={
            "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
            "graph_name": graph.name,
            "domain": proto.domain,
            "description": proto.doc_string,
            "version": proto.model_version,
            "custom": {entry.key: entry.value for entry in proto.metadata_props},
        },
    )


def _size(tensor: onnx.TensorProto) -> int:
    if tensor.data_type == onnx.TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return tensor_bytes(tensor.data_type, tuple(tensor.dims))
