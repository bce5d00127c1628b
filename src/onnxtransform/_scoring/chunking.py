"""``Text(overflow="chunk")``: each chunk is scored as a row, and a text's chunks are then pooled.

What follows the pooling has to wait for that, so it runs here and not in the graph.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._bindings.binding import Binding
from onnxtransform._bindings.text import ROW_BYTES, TOKEN_BYTES, WINDOW_BYTES, TextBinding
from onnxtransform._casters.collectors import Collector
from onnxtransform._casters.text_chunks import room_for_text
from onnxtransform._casters.text_encoder import shared_encoder
from onnxtransform._casters.tokenizer import Tokens
from onnxtransform._core.columns import Piece, object_array
from onnxtransform._core.errors import OnnxTransformError, SchemaError, renumber
from onnxtransform._core.outputs import Head, OutputColumn
from onnxtransform._core.types import Array, TensorType
from onnxtransform._scoring.prepared import Prepared
from onnxtransform._scoring.schema import Schema
from onnxtransform._tables import Table, read_table

_SCORE_BYTES = 12  # a float32 in its batch, in the collector, and put back in order
_FINISHED_AT_ONCE = 2**14  # values


class ScoredChunk(NamedTuple):
    row: int
    tokens: Tokens
    values: Sequence[Any]
    """One for each output."""


def chunked_text(bindings: Sequence[Binding]) -> TextBinding | None:
    texts = (each for each in bindings if isinstance(each, TextBinding))
    return next((each for each in texts if each.options["overflow"] == "chunk"), None)


def _refusal(problem: str) -> SchemaError:
    return SchemaError(
        f"overflow='chunk' {problem}.", "pass overflow='truncate', 'truncate_left' or 'error'."
    )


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
    room = room_for_text(shared_encoder(prepared.shared, text.options))
    if room is not None and room < 1:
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


def scored_texts(
    chunks: Iterable[tuple[int, Tokens]], schema: Schema, score: Callable[[Table], list[Piece]]
) -> Iterator[tuple[int, Iterator[ScoredChunk]]]:
    """Each row with its chunks. However long a text is, only a window's worth are held at once."""
    scored = (each for group in _groups(chunks, schema) for each in _scored(group, score))
    return itertools.groupby(scored, operator.attrgetter("row"))


def _groups(
    chunks: Iterable[tuple[int, Tokens]], schema: Schema
) -> Iterator[list[tuple[int, Tokens]]]:
    pooled = sum(int(np.prod(each["shape"])) for each in schema.chunks)
    per_token = TOKEN_BYTES + _SCORE_BYTES * (0 if schema.chunks else len(schema.labels))
    group, nbytes = [], 0
    for row, tokens in chunks:
        group.append((row, tokens))
        nbytes += ROW_BYTES + _SCORE_BYTES * pooled + per_token * tokens.length
        if nbytes >= WINDOW_BYTES:
            yield group
            group, nbytes = [], 0
    yield from [group] if group else ()


def _scored(
    group: list[tuple[int, Tokens]], score: Callable[[Table], list[Piece]]
) -> Iterator[ScoredChunk]:
    rows, chunks = zip(*group, strict=True)
    try:
        pieces = score(read_table(object_array(list(chunks))[:, None]))
    except OnnxTransformError as error:
        if error.row is not None:
            renumber(error, rows[error.row] - error.row)
        raise
    return map(ScoredChunk, rows, chunks, zip(*(piece.values for piece in pieces), strict=True))


def pool_chunks(
    texts: Iterable[tuple[int, Iterator[ScoredChunk]]], schema: Schema, collectors: list[Collector]
) -> None:
    width = sum(int(np.prod(each["shape"])) for each in schema.chunks)
    pooled = ((row, _pooled(chunks, schema.chunks)) for row, chunks in texts)
    while some := [*itertools.islice(pooled, max(_FINISHED_AT_ONCE // width, 1))]:
        rows = np.array([row for row, _ in some])
        for place, (plain, collector) in enumerate(zip(schema.chunks, collectors, strict=True)):
            values = np.array([own[place] for _, own in some]).reshape(-1, *plain["shape"])
            collector.add(rows, _finished(values, plain))


def _pooled(chunks: Iterator[ScoredChunk], plains: list[dict[str, Any]]) -> list[Array]:
    """For each output, the greatest value, or the mean weighted by the tokens that count."""
    takes_max = [each["pool"] == "max" for each in plains]
    totals: list[Any] = [-np.inf if each else 0 for each in takes_max]
    count = 0
    for _, tokens, values in chunks:
        assert tokens.counted
        count += (weight := tokens.counted[1] - tokens.counted[0])
        totals = [
            np.maximum(total, own) if is_max else total + own.astype(np.float64) * weight
            for total, own, is_max in zip(totals, values, takes_max, strict=True)
        ]
    return [t if is_max else t / count for t, is_max in zip(totals, takes_max, strict=True)]
