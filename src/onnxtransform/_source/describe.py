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
    """The inputs, outputs, tensors and metadata of a model.

    :func:`describe` returns it. Each parameter is a read-only attribute. It shows as tables, in a
    terminal and in a notebook.

    Parameters
    ----------
    inputs : dict
        The type of each input, by name. Initializers that may be overridden are left out.
    outputs : dict
        The type of each output, by name.
    tensors : list of str
        The name of every value that a node produces. An estimator's ``outputs`` may name any.
    opsets : dict
        The version of each operator domain. ONNX's own is ``"ai.onnx"``.
    weight_bytes : int
        The size of all initializers and tensor constants.
    metadata : dict
        The model's ``producer``, ``graph_name``, ``domain``, ``description`` and ``version``, and
        under ``custom`` a dict of its own entries.

    See Also
    --------
    describe : Read this from a model.
    TensorType : The type of most inputs and outputs.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N] width, float[N] height) => (float[N] area) {
    ...         area = Mul(width, height)
    ...     }
    ... ''')
    >>> info = describe(model)
    >>> list(info.inputs), info.tensors, info.opsets
    (['width', 'height'], ['area'], {'ai.onnx': 21})
    >>> print(info.outputs["area"])
    float32[N]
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
            Section("Metadata", (), [*map(_abridged, self.metadata["custom"].items())]),
        ]


def _abridged(entry: tuple[str, str]) -> tuple[str, str]:
    """Our records of categories and of contributions are long, and not meant for a reader."""
    key, text = entry
    return key, f"({format_bytes(len(text))})" if key.startswith("onnxtransform.") else text


@public
def describe(model: ModelSource, *, variant: str | None = None) -> ModelInfo:
    """List a model's inputs, outputs, tensors and metadata.

    An ONNX file's weights are not loaded, though a model on the hub is downloaded. A folder or a
    repository without such a file is first converted, once, which loads it in a child process.

    Parameters
    ----------
    model : str, path-like, bytes or onnx.ModelProto
        Any model that :class:`OnnxTransformer` takes.
    variant : str, default=None
        For a folder or a repository, the suffix of the file to describe, such as "q4".

    Returns
    -------
    ModelInfo
        The description, which shows as tables.

    Raises
    ------
    ModelError
        If the model cannot be found or read.

    See Also
    --------
    OnnxTransformer : Run the model on a table.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N] width, float[N] height) => (float[N] area) {
    ...         area = Mul(width, height)
    ...     }
    ... ''')
    >>> describe(model)
    Model
      graph_name  g
      opsets      ai.onnx 21
      weights     0 B
      tensors     1
    Inputs
      name    type
      width   float32[N]
      height  float32[N]
    Outputs
      name  type
      area  float32[N]
    """
    proto = open_model(locate(model, variant)).proto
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
