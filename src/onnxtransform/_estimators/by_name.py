"""Fill in the inputs and outputs that the user left out, from a model's configuration."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.specs import Constant, Image, Input, Output, Text
from onnxtransform._core.types import TensorType, ValueType
from onnxtransform._estimators.image_options import configured_image
from onnxtransform._graph.graph import Graph
from onnxtransform._model import configs
from onnxtransform._model.describe import output_types
from onnxtransform._scoring.binding.requests import column_list
from onnxtransform._scoring.binding.saved_index import without_stored_index
from onnxtransform._scoring.fitting import Choices

_TOKEN_VECTORS = ("last_hidden_state", "token_embeddings")
_EMBEDDING = "sentence_embedding"


def with_configured_inputs(
    choices: Choices, config: dict[str, Any], graph: Graph, columns: Sequence[Hashable]
) -> Choices:
    """``columns`` are those of the table."""
    inputs, read = choices.inputs, list(choices.read or config["read"])
    kept = [] if choices.keep is None else column_list(choices.keep)
    free = [name for name in without_stored_index(columns) if name not in kept]
    if inputs is None and len(free) == 1 and free[0] not in graph.inputs:
        inputs = free[0]
    if inputs is not None and not isinstance(inputs, Mapping | Input | Constant | Text | Image):
        if "input_ids" in graph.inputs:
            inputs = Text(inputs)
        elif "pixel_values" in graph.inputs or config["image"]:
            inputs = Image(inputs)
        else:
            inputs = choices.inputs

    def completed(source: Any) -> Any:
        if isinstance(source, Text):
            prompt = config["prompt"] if source.prompt is None else source.prompt
            if prompt and not config.get("pools_prompt", True) and choices.dense is not None:
                raise configs.unsupported("include_prompt", False, "the pooling's config.json")
            return dataclasses.replace(source, prompt=prompt)
        if isinstance(source, Image):
            return configured_image(source, config["image"], read)
        return source

    if isinstance(inputs, Mapping):
        inputs = {name: completed(source) for name, source in inputs.items()}
    return dataclasses.replace(choices, inputs=completed(inputs), read=read)


def with_configured_outputs(choices: Choices, config: dict[str, Any], graph: Graph) -> Choices:
    """For a transformer whose ``outputs`` were left out."""
    types, task, read = output_types(graph.model.proto), config["task"], list(config["read"])
    if task in ("classes", "entities"):
        tensor, labels, apply = logits_of(graph), config["labels"], config["apply"]
        if task == "entities":
            outputs = {"entities": Output(tensor, apply="softmax")}
        elif len(labels) == 1 or not apply:
            outputs = {"score": Output(tensor, apply=apply)}
        else:
            outputs = {"label": Output(tensor, apply="argmax")}
            outputs["probability"] = Output(tensor, apply=apply)
        return dataclasses.replace(choices, outputs=outputs, labels=tuple(labels))
    vectors = next((name for name in _TOKEN_VECTORS if name in types), None)
    if task:
        vectors = vectors or next((n for n, kind in types.items() if _rank(kind) == 3), None)
    elif vectors and "input_ids" in graph.inputs and _EMBEDDING not in types:
        config = {"pool": "mean", "apply": None, "dense": ()}
        read.append(("pooling", "mean", "there is no modules.json"))
    else:
        vectors = None
    if vectors:
        outputs = {"embedding": Output(vectors, pool=config["pool"], apply=config["apply"])}
        return dataclasses.replace(choices, outputs=outputs, dense=config["dense"], read=read)
    if _EMBEDDING in types:  # the export holds all the modules
        return dataclasses.replace(choices, outputs={"embedding": _EMBEDDING}, dense=())
    if task:
        raise SchemaError(
            f"The model is an embedder, but none of {listing(types)} has a vector for each token.",
            "name the tensor to return with outputs=.",
        )
    return choices


def _rank(kind: ValueType) -> int | None:
    return len(kind.shape) if isinstance(kind, TensorType) and kind.shape is not None else None


def logits_of(graph: Graph) -> str:
    if "logits" in graph.outputs:
        return "logits"
    if len(graph.outputs) > 1:
        raise SchemaError(
            f"The model is a classifier, but none of {listing(graph.outputs)} is named logits.",
            "name the tensor that you want.",
        )
    return graph.outputs[0]
