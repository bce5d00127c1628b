"""Recognise a model whose decoder writes from an encoder's states. No task runs one by name."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import ModelError
from onnxtransform._core.message import Message, Parameter, fix, spec_call

ENCODER, DECODER = "encoder_model", "decoder_with_past_model"
_GENERATING = ("ForConditionalGeneration", "MTModel")


def generates_from_encoder(config: Mapping[str, Any], has_modules: bool) -> bool:
    """``config`` is config.json. With the modules of sentence-transformers, it is an embedder."""
    names = config.get("architectures")
    generates = isinstance(names, list) and any(str(n).endswith(_GENERATING) for n in names)
    return generates and bool(config.get("is_encoder_decoder")) and not has_modules


def no_generation(name: str, encoder: str = "") -> ModelError:
    """``encoder`` is the path or the address of the encoder's file, if there is one yet."""
    file = (
        f"pass {encoder!r}" if encoder else f"convert it into a folder, and pass its {ENCODER}.onnx"
    )
    pooled = spec_call("Output", "last_hidden_state", pool="mean")
    return ModelError(
        f"{name!r} is an encoder-decoder, and generating text is not supported.",
        Message(
            f"for its encoder's vectors, {file} as the ",
            Parameter("model") + ", with ",
            fix(outputs=pooled),
            ".",
        ),
    )
