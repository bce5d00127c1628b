"""The way back from tokens to text, and the tokens of a text that continues another."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._inputs.text.controls import Controls, split_at
from onnxtransform._inputs.text.cuts import setting, stages_in
from onnxtransform._inputs.text.encoder import TextEncoder, shared_encoder

# GPT-2 writes a printable byte as itself, and numbers the others from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_BYTE_TOKEN = re.compile(rb"<0x([0-9A-Fa-f]{2})>")


class Vocabulary:
    """It asks the tokenizer for each token, and so holds no table of its own."""

    def __init__(self, encoder: TextEncoder, definition: str) -> None:
        self._encoder, self._definition = encoder, definition
        added = setting(definition, "added_tokens", list)
        self.id_of, self.decode = encoder.tokenizer.id_of, encoder.tokenizer.decode
        self.added: dict[int, str] = {each["id"]: each["content"] for each in added}
        self.special = frozenset(each["id"] for each in added if each.get("special"))
        self.size: int = max(encoder.tokenizer.size, max(self.added, default=0) + 1)
        self._controls = Controls(self.added[number] for number in self.special)

    def bytes_of(self, number: int) -> bytes:
        """Give the bytes that a token stands for inside a text. An unused id has none."""
        token = self._encoder.tokenizer.token_or_none(number)
        if token is None or number in self.special:
            return (token or "").encode()
        return functools.reduce(lambda data, step: step(data), self._steps, token.encode())

    def encode(self, text: str) -> list[int]:
        """Tokenize a text that continues another. It gets no leading space and no special token."""
        parts = split_at(text, self._controls.breaks(text, [(0, len(text))]))
        return [number for part in parts for number in self._encoder.continuing(part).tolist()]

    @functools.cached_property
    def _steps(self) -> Sequence[Callable[[bytes], bytes]]:
        stages = [*stages_in(setting(self._definition, "decoder", dict), "decoders")]
        # After Fuse the text is one token, so Strip takes only the space in front of it all.
        kinds = [each.get("type") for each in stages]
        if "Fuse" in kinds and {*kinds[kinds.index("Fuse") :]} <= {"Fuse", "Strip"}:
            stages = stages[: kinds.index("Fuse")]
        return [*map(_step, stages)] if kinds else [lambda data: b" " + data]


def _step(stage: dict[str, Any]) -> Callable[[bytes], bytes]:
    match stage:
        case {"type": "ByteLevel"}:
            return from_byte_level
        case {"type": "ByteFallback"}:
            return _from_byte_token
        case {"type": "Metaspace", "replacement": str() as mark}:
            return lambda data: data.replace(mark.encode(), b" ")
        case {"type": "BPEDecoder", "suffix": str() as mark}:
            return lambda data: data.replace(mark.encode(), b" ")
        case {"type": "Replace", "pattern": {"String": str() as old}, "content": str() as new}:
            return lambda data: data.replace(old.encode(), new.encode())
        case {"type": "WordPiece", "prefix": str() as mark}:
            prefix = mark.encode()
            return lambda data: data[len(prefix) :] if data.startswith(prefix) else b" " + data
    known = ["ByteLevel", "ByteFallback", "Metaspace", "BPEDecoder", "Replace", "WordPiece"]
    raise ModelError(
        f"The tokenizer decodes with {stage}, so the text of a single token is not known.",
        f"use a model whose tokenizer decodes with {listing(known)}.",
    )


def from_byte_level(data: bytes) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, data.decode()))
    except KeyError:  # an added token is written as it is
        return data


def _from_byte_token(data: bytes) -> bytes:
    found = _BYTE_TOKEN.fullmatch(data)
    return bytes([int(found[1], 16)]) if found else data


def shared_vocabulary(shared: dict[Any, Any], options: dict[str, Any]) -> Vocabulary:
    plain = {**options, "max_length": None, "prompt": "", "overflow": "error"}
    encoder = shared_encoder(shared, plain)
    if (Vocabulary, encoder) not in shared:
        shared[Vocabulary, encoder] = Vocabulary(encoder, options["definition"])
    return shared[Vocabulary, encoder]  # type: ignore[no-any-return]
