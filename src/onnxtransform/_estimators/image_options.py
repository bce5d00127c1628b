"""Fill in the options of an ``Image`` that the user left out, from the model's configuration."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.specs import Image
from onnxtransform._core.types import type_from_proto
from onnxtransform._estimators.origin import Origin
from onnxtransform._graph.graph import Graph
from onnxtransform._model.pretrained.images import PREPROCESSOR, file_of, image_options
from onnxtransform._scoring.fitting import Choices

_SAY_IT = "pass Image(column, size=..., mean=..., std=...) as in training, with any crop."


def has_images(inputs: Any) -> bool:
    sources = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    return any(isinstance(source, Image) for source in sources)


def with_image_options(choices: Choices, origin: Origin, graph: Graph) -> Choices:
    """For a model by name, and for a file that has such a configuration beside it."""
    if not has_images(choices.inputs):
        return choices
    by_name = origin.configured()
    file = by_name["image"] if by_name else origin.image_configuration()
    read = list(choices.read)

    def completed(name: str, source: Any) -> Any:
        if not isinstance(source, Image) or not (file or by_name):
            return source
        try:
            if not file:
                raise ModelError(
                    f"The model has no {PREPROCESSOR} that says how its images are resized and "
                    "scaled.",
                    f"put that file beside it, or {_SAY_IT}",
                )
            options = image_options(file, _SAY_IT)
        except ModelError:
            if _says_it_all(source, graph, name):
                return source
            raise
        options = {key: value for key, value in options.items() if _is_left_out(source, key)}
        read.extend((key, short(value), file_of(file)) for key, value in options.items() if value)
        return dataclasses.replace(source, **options)

    if isinstance(choices.inputs, Mapping):
        inputs: Any = {name: completed(name, source) for name, source in choices.inputs.items()}
    else:
        inputs = completed(next(iter(graph.inputs), ""), choices.inputs)
    return dataclasses.replace(choices, inputs=inputs, read=read)


def _is_left_out(image: Image, option: str) -> bool:
    value, default = getattr(image, option), getattr(Image, option)
    return type(value) is type(default) and value == default


def _says_it_all(image: Image, graph: Graph, name: str) -> bool:
    """Whether the user has settled the scaling, and either the user or the input the size."""
    kind = type_from_proto(graph.inputs[name], name) if name in graph.inputs else None
    shape = getattr(kind, "shape", None) or [None] * 3
    has_size = image.size is not None or all(isinstance(size, int) for size in shape[-3:])
    return has_size and not all(_is_left_out(image, each) for each in ("scale", "mean", "std"))
