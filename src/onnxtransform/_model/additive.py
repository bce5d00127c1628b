"""What a model's metadata says of its scores as sums, which is all that contributions need.

A *score* is what a row of contributions adds up to, for one class or one target. Each score is a
bias plus the shares of some *parts*, and a part is a tree ensemble or a matrix product.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import onnx

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model.runs import MOST_ITEMS, Runs

KEY = "onnxtransform.contributions"
MARGIN, PROBABILITY, PREDICTION, PATH_LENGTH = "margin", "probability", "prediction", "path length"
WHOLE = -1
_LONGEST_REASON = 500
T = TypeVar("T")


class Cells(NamedTuple):
    """Neighbouring places in a row of one input, each of which is a column of the result.

    An input that was one column of tensors is one column of the result, and starts at ``WHOLE``.
    """

    input: str
    first: int
    length: int


@dataclass(frozen=True)
class Trees:
    """One node of trees. Any that the record does not name, such as a search tree, is no part."""

    output: str
    """The node's last output, which holds its sums."""
    scores: Runs
    """The score to which each of the node's targets adds, or -1 for none."""
    scales: tuple[float, ...]
    """The factor with which each target does so."""
    players: Runs
    """The player of each column of the node's input. A player is a feature of the source model."""
    columns: Runs
    """The result's column for each player, or -1 for one that is listed in ``shared``."""
    shared: tuple[tuple[int, ...], ...] = ()
    """For each -1 in turn, the columns that get equal shares. One may be listed twice."""
    has_covers: bool = True
    """Whether the node's ``nodes_hitrates`` are the source's covers."""


@dataclass(frozen=True)
class Product:
    """A matrix times its weights. Column i gives ``weights[i] * (matrix[:, i] - means[i])``."""

    matrix: str
    """A tensor of floats, with a row for each row of X."""
    weights: str | None
    """An initializer with a row for each column of the matrix and a column for each target.

    None stands for the identity: the graph has already multiplied, as it does for a vectorizer.
    """
    scores: Runs
    scales: tuple[float, ...]
    columns: Runs
    """The result's column for each column of the matrix."""
    means: tuple[float, ...] | None = None
    """The training mean of each column of the matrix, one for all of them, or None if unknown."""


@dataclass(frozen=True)
class Additive:
    sums_to: str
    """What a score is: a "margin", a "probability", a "prediction" or a "path length"."""
    bias: tuple[float, ...]
    """There is one for each score."""
    classes: tuple[int, ...] | None
    """The position of each score's class, or None if there is a score for each target or label.

    Two classes may have one margin, for the second. That of the first is then its negative.
    """
    columns: tuple[Cells | str, ...]
    """The result's columns. A string is the name of a feature that is no column of X."""
    parts: tuple[Trees | Product, ...]

    @property
    def width(self) -> int:
        return sum(1 if isinstance(each, str) else each.length for each in self.columns)

    @property
    def tensors(self) -> set[str]:
        """All that the record names, which a graph must keep for it to hold."""
        found: set[str] = set()
        self.renamed(lambda name: found.add(name) or name)  # type: ignore[func-returns-value]
        return found

    def renamed(self, new: Callable[[str], str]) -> Self:
        columns = (
            c if isinstance(c, str) else c._replace(input=new(c.input)) for c in self.columns
        )
        parts = (
            replace(part, output=new(part.output))
            if isinstance(part, Trees)
            else replace(part, matrix=new(part.matrix), weights=part.weights and new(part.weights))
            for part in self.parts
        )
        return replace(self, columns=tuple(columns), parts=tuple(parts))


class NotAdditive(NamedTuple):
    """Why a model has no exact contributions. Neither clause has a capital or a full stop."""

    reason: str
    hint: str


def write_additive(record: Additive | NotAdditive, proto: onnx.ModelProto) -> None:
    given = record._asdict() if isinstance(record, NotAdditive) else record
    text = json.dumps(given, default=_plain, separators=(",", ":"))
    entry = next((each for each in proto.metadata_props if each.key == KEY), None)
    (proto.metadata_props.add(key=KEY) if entry is None else entry).value = text


def read_additive(proto: onnx.ModelProto) -> Additive | NotAdditive | None:
    """Give None for a model that has no record, such as another converter's.

    The record is consistent in itself. Its reader must still hold it against the graph.
    """
    text = next((each.value for each in proto.metadata_props if each.key == KEY), None)
    if text is None:
        return None
    try:
        given = _of(dict, json.loads(text))
        return _refusal(**given) if "reason" in given else _additive(**given)
    except (OverflowError, RecursionError, TypeError, ValueError):
        raise ModelError(
            f"The model's metadata {KEY!r} is {short(text)}, which this release cannot read.",
            "upgrade onnxtransform, or export the model again.",
        ) from None


def _plain(value: Any) -> Any:
    return value.flat() if isinstance(value, Runs) else vars(value)


def _of(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise TypeError
    if isinstance(value, str):
        value.encode()  # JSON can hold half of a surrogate pair, which no table takes as a name
    return value


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _floats(given: Any) -> tuple[float, ...]:
    _require(all(type(each) in (int, float) and math.isfinite(each) for each in _of(list, given)))
    return tuple(map(float, given))


def _integers(given: Any, allowed: range) -> tuple[int, ...]:
    _require(bool(_of(list, given)) and all(_of(int, each) in allowed for each in given))
    return tuple(given)


def _refusal(reason: Any, hint: Any) -> NotAdditive:
    clauses = (_of(str, each)[:_LONGEST_REASON] for each in (reason, hint))
    return NotAdditive(*("".join(filter(str.isprintable, each)) for each in clauses))


def _additive(sums_to: Any, bias: Any, classes: Any, columns: Any, parts: Any) -> Additive:
    _require(sums_to in (MARGIN, PROBABILITY, PREDICTION, PATH_LENGTH))
    _require((count := len(bias := _floats(bias))) > 0)
    if classes is not None:
        classes = _integers(classes, range(MOST_ITEMS))
        _require(len(set(classes)) == len(classes) == count)
    record = Additive(sums_to, bias, classes, tuple(map(_column, _of(list, columns))), ())
    _require((width := record.width) <= MOST_ITEMS)
    names = [each for each in record.columns if isinstance(each, str)]
    _require(len(set(names)) == len(names))
    return replace(record, parts=tuple(_part(count, width, **each) for each in _of(list, parts)))


def _column(given: Any) -> Cells | str:
    if isinstance(given, str):
        return _of(str, given)
    name, first, length = _of(list, given)
    _require(_of(int, first) in range(WHOLE, MOST_ITEMS) and _of(int, length) > 0)
    _require(first != WHOLE or length == 1)
    return Cells(_of(str, name), first, length)


def _part(count: int, width: int, /, scores: Any, scales: Any, **rest: Any) -> Trees | Product:
    scores, scales = Runs.parse(_of(list, scores), range(-1, count)), _floats(scales)
    _require(len(scores) == len(scales) > 0)
    return (_trees if "output" in rest else _product)(scores, scales, width, **rest)


def _trees(
    scores: Runs,
    scales: tuple[float, ...],
    width: int,
    /,
    output: Any,
    players: Any,
    columns: Any,
    shared: Any,
    has_covers: Any,
) -> Trees:
    columns = Runs.parse(_of(list, columns), range(-1, width))
    players = Runs.parse(_of(list, players), range(len(columns)))
    shared = tuple(_integers(each, range(width)) for each in _of(list, shared))
    marked = sum(1 if step else length for first, length, step in columns.runs if first < 0)
    _require(marked == len(shared))
    return Trees(_of(str, output), scores, scales, players, columns, shared, _of(bool, has_covers))


def _product(
    scores: Runs,
    scales: tuple[float, ...],
    width: int,
    /,
    matrix: Any,
    weights: Any,
    columns: Any,
    means: Any,
) -> Product:
    columns = Runs.parse(_of(list, columns), range(width))
    means = None if means is None else _floats(means)
    _require(means is None or len(means) in (1, len(columns)))
    _require(bool(_of(str, weights)) if weights is not None else len(columns) == len(scores))
    return Product(_of(str, matrix), weights, scores, scales, columns, means)
