"""``Text(overflow="chunk")``: each chunk is scored as a row, and a text's chunks are then pooled.

What follows the pooling has to wait for that, so it runs here and not in the graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._bindings.binding import Binding
from onnxtransform._bindings.text import TextBinding
from onnxtransform._casters import cells as c
from onnxtransform._casters.collectors import make_collector
from onnxtransform._casters.strings import StringCaster
from onnxtransform._casters.text_chunks import chunks_of, repeated_tokens
from onnxtransform._casters.tokenizer import shared_tokenizer
from onnxtransform._core.columns import Piece, object_array, positions, single_columns
from onnxtransform._core.errors import OnnxTransformError, SchemaError, renumber
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import Head, OutputColumn
from onnxtransform._core.types import Array, TensorType
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.feeds import Feeds
from onnxtransform._scoring.prepared import Prepared
from onnxtransform._scoring.schema import Schema
from onnxtransform._tables import Table, read_table

_TEXTS_AT_ONCE = 512


def chunked_text(bindings: Sequence[Binding]) -> TextBinding | None:
    texts = (each for each in bindings if isinstance(each, TextBinding))
    return next((each for each in texts if each.options["overflow"] == "chunk"), None)


def _refusal(problem: str) -> SchemaError:
    return SchemaError(f"overflow='chunk' {problem}.", "pass overflow='truncate' or 'error'.")


def for_chunks(
    prepared: Prepared, heads: dict[str, Head], bindings: list[Binding]
) -> tuple[dict[str, Head], list[Binding]]:
    """The heads end at the pooling, which takes only the tokens that count."""
    text = chunked_text(bindings)
    assert text
    if len(text.columns) > 1 or sum(bool(each.columns) for each in bindings) > 1 or text.pad_left:
        raise _refusal("needs a model that is fed from one column, and padded on the right")
    if any(head.pool == "log_likelihood" for head in heads.values()):
        raise _refusal("cannot give a log-likelihood")
    tokenizer = shared_tokenizer(prepared.shared, text.options)
    if sum(repeated_tokens(text.options["prompt"], tokenizer)) >= (
        text.options["max_length"] or np.inf
    ):
        raise _refusal("needs room for the text beside the prompt")
    counted, own = prepared.graph.namer()(f"{text.input}_counted"), {}
    for name, head in heads.items():
        mask = counted if head.mask and head.pool in ("mean", "max") else head.mask
        own[name] = replace(head, mask=mask, dense=(), apply=None)
    masks = {head.mask for head in own.values()}
    new = replace(
        text,
        mask=text.mask if text.mask in masks | prepared.input_types.keys() else None,
        companions={**text.companions, **({"counted": counted} if counted in masks else {})},
    )
    return own, [new if each is text else each for each in bindings]


def after_chunks(
    outputs: list[OutputColumn], heads: dict[str, Head]
) -> tuple[list[OutputColumn], list[dict[str, Any]]]:
    """The outputs of a whole text, and ``Schema.chunks``. The heads are the full ones."""
    whole, plain = [], []
    for output in outputs:
        kind, shape, head = output.type, output.fixed_shape, heads.get(output.name)
        if (
            not isinstance(kind, TensorType)
            or shape is None
            or kind.dtype.kind != "f"
            or output.reshape
        ):
            raise _refusal(f"cannot pool output {output.name!r}, which is {kind} for a chunk")
        pool, dense, apply = (head.pool, head.dense, head.apply) if head else (None, (), None)
        plain.append(
            {"shape": shape, "dtype": kind.dtype.str, "pool": pool, "dense": dense, "apply": apply}
        )
        blank = _finished(np.zeros((0, *shape), kind.dtype), plain[-1])
        suffixes = None if apply == "argmax" else output.suffixes
        whole.append(
            replace(output, type=TensorType(blank.dtype, blank.shape[1:]), suffixes=suffixes)
        )
    return whole, plain


def schema_of_chunks(schema: Schema) -> Schema:
    outputs = [
        replace(
            output,
            type=TensorType(np.dtype(each["dtype"]), each["shape"]),
            keys=None,
            suffixes=None,
        )
        for output, each in zip(schema.outputs, schema.chunks, strict=True)
    ]
    return replace(schema, outputs=outputs, layout="flat")


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _log_softmax(x: Array) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, -1, keepdims=True))


def _normalized(x: Array) -> Array:
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    return np.asarray(x / (length + (length == 0)))


_FUNCTIONS: dict[str | None, Callable[[Array], Array]] = {
    **dict.fromkeys([None, "Identity"], np.asarray),
    **dict.fromkeys(["sigmoid", "Sigmoid"], _sigmoid),
    "Tanh": np.tanh,
    "Relu": lambda x: np.maximum(x, 0),
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "log_softmax": _log_softmax,
    "normalize": _normalized,
    "argmax": lambda x: x.argmax(-1).astype(np.int64),
}


def _finished(pooled: Array, plain: dict[str, Any]) -> Array:
    values = pooled.astype(np.float64)
    for width, matrix, bias, activation in plain["dense"]:
        values = values @ np.frombuffer(matrix, np.float32).reshape(-1, width)
        values = _FUNCTIONS[activation](values + np.frombuffer(bias, np.float32))
    values = _FUNCTIONS[plain["apply"]](values)
    return values if plain["apply"] == "argmax" else values.astype(plain["dtype"])


def score_in_chunks(
    prepared: Prepared,
    schema: Schema,
    feeds: Feeds,
    table: Table,
    index: ColumnIndex,
    missing: Array | None,
    notices: Notices,
    score: Callable[[Table, ColumnIndex, Notices], list[Piece]],
) -> list[Piece]:
    text = chunked_text(schema.bindings)
    assert text
    ((_, column),) = single_columns(table.select(index.positions(text.columns)))
    tokenizer = shared_tokenizer(prepared.shared, text.options)
    options = text.options["prompt"], tokenizer, text.options["max_length"]
    collectors = [
        make_collector(output, names, schema.layout, table.rows, table.row_major)
        for output, names in zip(schema.outputs, schema.result_names, strict=True)
    ]
    quiet = Notices()
    quiet.messages = notices.messages
    for rows in feeds.windows(table.rows, missing, _TEXTS_AT_ONCE):
        for _ in feeds.contents(rows):  # which refuses what is no text
            pass
        texts = StringCaster().cast(c.take(column, rows))
        chunks = [list(chunks_of(each, *options)) for each in texts]
        flat, counts = [each for own in chunks for each in own], [*map(len, chunks)]
        try:
            cells = read_table(object_array(flat)[:, None])
            pieces = score(cells, ColumnIndex(list(text.columns)), quiet)
        except OnnxTransformError as error:
            if error.row is not None:
                renumber(error, int(positions(rows).repeat(counts)[error.row]) - error.row)
            raise
        weights = np.diff([each.counted for each in flat]).astype(np.float64)
        starts = np.cumsum([0, *counts[:-1]])
        for piece, plain, collector in zip(pieces, schema.chunks, collectors, strict=True):
            if plain["pool"] == "max":
                pooled = np.maximum.reduceat(piece.values, starts)
            else:
                pooled = np.add.reduceat(piece.values * weights, starts)
                pooled /= np.add.reduceat(weights, starts)
            collector.add(rows, _finished(pooled.reshape(-1, *plain["shape"]), plain))
        notices.advance(len(chunks))
    notices.advance(0 if missing is None else int(missing.sum()))
    return [piece for collector in collectors for piece in collector.finish(missing)]
