"""Fill in the inputs and outputs that the user left out, from a model's configuration."""

import contextlib
import dataclasses
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.errors import ModelError, SchemaError, listing, short
from onnxtransform._core.notices import warn
from onnxtransform._core.specs import Constant, Image, Input, Output, Text
from onnxtransform._core.types import TensorType, ValueType, type_from_proto
from onnxtransform._graph.graph import Graph
from onnxtransform._model import configs
from onnxtransform._model.describe import output_types
from onnxtransform._model.pretrained.images import PREPROCESSOR, image_options, read_preprocessor
from onnxtransform._scoring.binding.requests import column_list
from onnxtransform._scoring.binding.saved_index import without_stored_index
from onnxtransform._scoring.fitting import Choices

_TOKEN_VECTORS = ("last_hidden_state", "token_embeddings")
_EMBEDDING = "sentence_embedding"
_NEUTRAL = {"scale": Image.scale, "mean": 0, "std": 1}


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
        if not isinstance(source, Image):
            return source
        if not config["image"]:
            if all(_is_left_out(source, option) for option in _NEUTRAL):
                raise ModelError(
                    f"The model has no {PREPROCESSOR} that says how its images are scaled.",
                    "put that file beside it, or pass Image(column, mean=..., std=...).",
                )
            return source
        options = {
            k: v for k, v in image_options(config["image"]).items() if _is_left_out(source, k)
        }
        read.extend((name, short(value), PREPROCESSOR) for name, value in options.items() if value)
        return dataclasses.replace(source, **options)

    if isinstance(inputs, Mapping):
        inputs = {name: completed(source) for name, source in inputs.items()}
    return dataclasses.replace(choices, inputs=completed(inputs), read=read)


def _is_left_out(image: Image, option: str) -> bool:
    value, default = getattr(image, option), getattr(Image, option)
    return type(value) is type(default) and value == default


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


def warn_of_unread_preprocessor(inputs: Any, file: Any, graph: Graph) -> None:
    """For the path of a file, whose configuration decides nothing."""
    sources = (
        inputs.items() if isinstance(inputs, Mapping) else [(next(iter(graph.inputs), ""), inputs)]
    )
    images = [
        (name, each) for name, each in sources if isinstance(each, Image) and name in graph.inputs
    ]
    if not images or not isinstance(file, str | os.PathLike):
        return
    with contextlib.suppress(ModelError):
        folders = configs.folders_of(
            file, [PREPROCESSOR, configs.MODEL_CONFIG], configs.MODEL_LEVELS
        )
        options = image_options(read_preprocessor(folders) or {})
        for name, image in images:
            sides = (getattr(type_from_proto(graph.inputs[name], name), "shape", None) or ())[-2:]
            differ = [
                f"{option}={short(value)}"
                for option, value in options.items()
                if _is_left_out(image, option)
                and value not in (None, getattr(Image, option), sides)
                and not (option in _NEUTRAL and np.allclose(value, _NEUTRAL[option], rtol=1e-6))
            ]
            if differ:
                warn(
                    f"The {PREPROCESSOR} beside the model has {', '.join(differ)}, which {image!r} "
                    "leaves out.\nHint: pass the model's folder in place of its file, or give "
                    "Image those options."
                )
