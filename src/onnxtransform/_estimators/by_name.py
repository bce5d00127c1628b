"""Fill in the inputs and outputs that the user left out, from a model's configuration."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.errors import ModelError, SchemaError, listing
from onnxtransform._core.specs import Constant, Image, Input, Output, Text
from onnxtransform._core.types import TensorType, ValueType
from onnxtransform._graph.activations import before_activation
from onnxtransform._graph.graph import Graph
from onnxtransform._model import configs
from onnxtransform._model.describe import output_types
from onnxtransform._scoring.binding.requests import column_list
from onnxtransform._scoring.binding.saved_index import without_stored_index
from onnxtransform._scoring.binding.text import OFFSETS, is_bag_of_tokens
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

    if not config.get("pools_prompt", True) and choices.dense is not None:
        sources = inputs.values() if isinstance(inputs, Mapping) else [inputs]
        prompts = [each.prompt for each in sources if isinstance(each, Text)]
        if any(config["prompt"] if prompt is None else prompt for prompt in prompts):
            raise configs.unsupported(
                "include_prompt",
                False,
                "the pooling's config.json",
                "pass Text(column, prompt='') for no prompt. Or ask for a vector for each token "
                "with outputs=, and pool those after the prompt yourself.",
            )
    if isinstance(inputs, Text) and is_bag_of_tokens(graph):
        inputs = {"input_ids": inputs, OFFSETS: Constant(np.zeros(1, np.int64))}
    return dataclasses.replace(choices, inputs=inputs, read=read)


def with_configured_outputs(choices: Choices, config: dict[str, Any], graph: Graph) -> Choices:
    """Fill in the ``outputs`` of a transformer, which the user left out."""
    if config["task"] not in ("classes", "entities"):
        return _with_embedding(choices, config, graph)
    (tensor, apply), labels = scores_of(graph, config), config["labels"]
    is_raw = not apply or (config["raw"] and tensor in graph.outputs)
    if config["task"] == "entities":
        outputs = {"entities": Output(tensor, apply="softmax")}
    elif len(labels) == 1 or is_raw:
        outputs = {"score": Output(tensor, apply=None if is_raw else apply)}
    else:
        outputs = {"label": Output(tensor, apply="argmax")}
        outputs["probability"] = Output(tensor, apply=apply)
    return dataclasses.replace(choices, outputs=outputs, labels=tuple(labels))


def _with_embedding(choices: Choices, config: dict[str, Any], graph: Graph) -> Choices:
    types, read = output_types(graph.model.proto), list(config["read"])
    vectors = next((name for name in _TOKEN_VECTORS if name in types), None)
    own = next((name for name in (_EMBEDDING, *config["pooled"]) if name in types), None)
    if config["task"] and config["pool"]:
        vectors = vectors or next((n for n, kind in types.items() if _rank(kind) == 3), None)
    elif config["task"]:
        own = own or (graph.outputs[0] if is_bag_of_tokens(graph) else None)
    elif own != _EMBEDDING and not (vectors and "input_ids" in graph.inputs):
        return choices
    apply, dense = config.get("apply"), config.get("dense", ())
    if vectors and config["pool"] and (config["task"] or not own):
        output = Output(vectors, pool=config["pool"], apply=apply)
        read += [] if config["task"] else [("pooling", config["pool"], config["because"])]
    elif own:  # the export holds the modules, and normalizing again changes nothing
        shape = (_width(types[own], graph),) if is_bag_of_tokens(graph) else None
        output, dense = Output(own, apply=apply, shape=shape), ()
        read.append(("pooling", own, "the graph"))
    elif config["task"]:
        wanted = "has a vector for each token" if config["pool"] else "is its embedding"
        raise SchemaError(
            f"The model is an embedder, but none of {listing(types)} {wanted}.",
            "name the tensor to return with outputs=.",
        )
    else:
        raise ModelError(
            f"The model has no modules.json or 1_Pooling that says how {vectors!r} becomes an "
            f"embedding. {config['doubt']}".strip(),
            "copy modules.json, sentence_bert_config.json and the numbered folders from the "
            "original model into its folder. Or give the pooling and the length that its card "
            f"names, as in outputs=Output({vectors!r}, pool='mean', apply='normalize') and "
            "inputs=Text(column, max_length=256).",
        )
    return dataclasses.replace(choices, outputs={"embedding": output}, dense=dense, read=read)


def _width(kind: ValueType, graph: Graph) -> int | None:
    """PyTorch's export of a static embedder declares no width, but its table of vectors has it."""
    size = (kind.shape or (None,))[-1] if isinstance(kind, TensorType) else None
    tables = [tuple(each.dims) for each in graph.initializers.values() if len(each.dims) == 2]
    return size if isinstance(size, int) else tables[0][1] if len(tables) == 1 else None


def _rank(kind: ValueType) -> int | None:
    return len(kind.shape) if isinstance(kind, TensorType) and kind.shape is not None else None


def scores_of(graph: Graph, config: dict[str, Any]) -> tuple[str, str | None]:
    """Give a classifier's logits, and the function that makes probabilities of them.

    Where the graph ends in such a function, it is that one, so that it is applied once.
    """
    if "logits" not in graph.outputs and len(graph.outputs) > 1:
        raise SchemaError(
            f"The model is a classifier, but none of {listing(graph.outputs)} is named logits.",
            "name the tensor that you want.",
        )
    name = "logits" if "logits" in graph.outputs else graph.outputs[0]
    logits, function = before_activation(graph, name, 3 if config["task"] == "entities" else 2)
    return logits, function or config["apply"]


def logits_of(graph: Graph) -> str:
    return scores_of(graph, {"task": "classes", "apply": None})[0]
