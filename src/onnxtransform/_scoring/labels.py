"""Give the results of a classifier that came by name the names of its classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from onnxtransform._bindings.binding import Binding
from onnxtransform._bindings.text import TextBinding
from onnxtransform._core.columns import Column, Piece
from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._scoring.tags import read_tags

LABEL, ENTITIES = "label", "entities"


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
        read_tags(labels)
        text, *others = (each for each in bindings if each.columns)
        if others or not isinstance(text, TextBinding) or not _starts_with_its_text(text):
            raise SchemaError(
                "Entities need one column of Text, without a prompt, and cut only at its end.",
                "name the tensor with outputs='logits' to get the scores of the tokens.",
            )
        return outputs
    return [*outputs[:-1], replace(scores, keys=labels)] if len(labels) > 1 else outputs


def _starts_with_its_text(text: TextBinding) -> bool:
    options = text.options
    is_cut_left = options["overflow"] == "truncate_left" or (
        options["overflow"] == "truncate" and options["cut_side"] == "left"
    )
    return not (options["prompt"] or is_cut_left or text.columns[1:] or text.pad_left)


def named(positions: Piece, labels: tuple[str, ...]) -> Column:
    codes = positions.values[:, 0]
    chosen = pa.array(np.ma.getdata(codes), mask=np.ma.getmaskarray(codes))
    return Column(LABEL, pa.array(labels, pa.large_string()).take(chosen))
