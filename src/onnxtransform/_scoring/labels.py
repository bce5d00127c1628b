"""Give the results of a classifier that came by name the names of its classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._bindings.binding import Binding
from onnxtransform._bindings.text import TextBinding
from onnxtransform._casters import cells as c
from onnxtransform._casters.strings import StringCaster
from onnxtransform._casters.tokenizer import Tokenizer
from onnxtransform._casters.words import Word, words_of
from onnxtransform._core.columns import Column, Piece
from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import Array

LABEL, ENTITIES = "label", "entities"
ENTITY = pa.struct(
    {
        "start": pa.int64(),
        "end": pa.int64(),
        "text": pa.large_string(),
        "label": pa.large_string(),
        "score": pa.float32(),
    }
)
_OUTSIDE = "O"


def with_class_names(
    outputs: list[OutputColumn], labels: tuple[str, ...], bindings: Sequence[Binding]
) -> list[OutputColumn]:
    scores = outputs[-1]
    if ((getattr(scores.type, "shape", None) or (1,))[-1]) != len(labels):
        raise ModelError(
            f"The model gives {scores.type} for a row, but config.json has {len(labels)} classes.",
            "put the model's own config.json beside it, or name the tensor with outputs=.",
        )
    if scores.name == ENTITIES:
        text = text_binding(bindings)
        plain = text and not text.options["prompt"] and text.options["cut_side"] == "right"
        if not text or not plain or len(text.columns) > 1 or text.pad_left:
            raise SchemaError(
                "Entities need one column of Text, without a prompt, and cut only at its end.",
                "name the tensor with outputs='logits' to get the scores of the tokens.",
            )
        return outputs
    return [*outputs[:-1], replace(scores, keys=labels)] if len(labels) > 1 else outputs


def text_binding(bindings: Sequence[Binding]) -> TextBinding | None:
    found = [each for each in bindings if isinstance(each, TextBinding)]
    return found[0] if len(found) == 1 else None


def named(positions: Piece, labels: tuple[str, ...]) -> Column:
    codes = positions.values[:, 0]
    chosen = pa.array(np.ma.getdata(codes), mask=np.ma.getmaskarray(codes))
    return Column(LABEL, pa.array(labels, pa.large_string()).take(chosen))


def entities(scores: Piece, texts: Any, tokenizer: Tokenizer, labels: tuple[str, ...]) -> Column:
    """``scores`` has, for each row, a probability for each token and class."""
    cells: list[Any] = []
    for row, cell in enumerate(scores.values):
        if not cell.is_valid:
            cells.append(None)
            continue
        (text,) = StringCaster().cast(c.take(texts, slice(row, row + 1)))
        own = cell.values.flatten().to_numpy().reshape(-1, len(labels))
        cells.append(_grouped(text, list(words_of(text, tokenizer, len(own))), own, labels))
    return Column(ENTITIES, pa.array(cells, pa.large_list(ENTITY)))


def _grouped(text: str, words: list[Word], scores: Array, labels: tuple[str, ...]) -> list[Any]:
    """A word has the class of its first token, and goes on an entity unless that says 'B-'."""
    groups: list[tuple[str, list[Word]]] = []
    for word in words:
        name = labels[scores[word.token].argmax()]
        kind = name[2:] if name.startswith(("B-", "I-")) else name
        if name.startswith("B-") or not groups or groups[-1][0] != kind:
            groups.append((kind, []))
        groups[-1][1].append(word)
    return [
        {
            "start": own[0].start,
            "end": own[-1].end,
            "text": text[own[0].start : own[-1].end],
            "label": kind,
            "score": scores[[word.token for word in own]].max(axis=1).mean(),
        }
        for kind, own in groups
        if kind != _OUTSIDE
    ]
