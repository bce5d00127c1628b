"""Fill in the options of an ``Image`` that the user left out, from the model's configuration."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.notices import warn
from onnxtransform._core.specs import Image
from onnxtransform._core.types import type_from_proto
from onnxtransform._graph.graph import Graph
from onnxtransform._model import configs
from onnxtransform._model.pretrained.images import PREPROCESSOR, image_options, read_preprocessor

_NEUTRAL = {"scale": Image.scale, "mean": 0, "std": 1}


def configured_image(
    source: Image, preprocessor: dict[str, Any] | None, read: list[tuple[str, str, str]]
) -> Image:
    if not preprocessor:
        if all(_is_left_out(source, option) for option in _NEUTRAL):
            raise ModelError(
                f"The model has no {PREPROCESSOR} that says how its images are scaled.",
                "put that file beside it, or pass Image(column, mean=..., std=...).",
            )
        return source
    options = {k: v for k, v in image_options(preprocessor).items() if _is_left_out(source, k)}
    read.extend((name, short(value), PREPROCESSOR) for name, value in options.items() if value)
    return dataclasses.replace(source, **options)


def _is_left_out(image: Image, option: str) -> bool:
    value, default = getattr(image, option), getattr(Image, option)
    return type(value) is type(default) and value == default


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
