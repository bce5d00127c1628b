"""The files of a language model that has several: an encoder, and a decoder in one or two."""

from collections.abc import Collection, Mapping
from typing import Any

from onnxtransform._platform.paths import last_part
from onnxtransform._source.hub import names_beside

ENCODER, DECODER, WITH_PAST = "encoder_model", "decoder_model", "decoder_with_past_model"
MERGED = "decoder_model_merged"
_GENERATING = ("ForConditionalGeneration", "MTModel")


def generates_from_encoder(config: Mapping[str, Any], has_modules: bool) -> bool:
    """``config`` is config.json. With the modules of sentence-transformers, it is an embedder."""
    names = config.get("architectures")
    generates = isinstance(names, list) and any(str(n).endswith(_GENERATING) for n in names)
    return generates and bool(config.get("is_encoder_decoder")) and not has_modules


def decoders_of(file: str) -> dict[str, str]:
    """``file`` is a path or a hub address. Its folder is listed only if there may be others."""
    name = last_part(file)
    return decoders_beside(name, names_beside(file)) if name.startswith((ENCODER, DECODER)) else {}


def decoders_beside(name: str, names: Collection[str]) -> dict[str, str]:
    """Name the further graphs of the file ``name``, among the ``names`` in its folder.

    They have its suffix. A merged decoder is preferred, since it stores its weights once.
    """
    stem = next((each for each in (ENCODER, MERGED, DECODER) if name.startswith(each)), MERGED)
    suffix = name.removeprefix(stem)
    found = {each: each + suffix for each in (MERGED, DECODER, WITH_PAST) if each + suffix in names}
    if stem == ENCODER:
        return {MERGED: found[MERGED]} if MERGED in found else found
    return {WITH_PAST: found[WITH_PAST]} if stem == DECODER and WITH_PAST in found else {}
