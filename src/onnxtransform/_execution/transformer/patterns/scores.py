"""What a written-out attention does between its two products: scales, masks and the softmax."""

from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.patterns import linears, relative
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import Size
from onnxtransform._execution.transformer.reasons import OtherPattern, Unsupported, require
from onnxtransform._graph.node import Node

_SWAMPING = -1e9  # added to a score, this leaves nothing of it
LOWEST = float(np.finfo(FLOAT32).min)
_MOST_EDITS = 10
_SOFTMAX_DEFAULTS_TO_LAST_AXIS = 13
Mask = tuple[str, tuple[Size, ...]]
"""An array to add to the scores, and its shape."""


class Scores(NamedTuple):
    product: Node
    """It multiplies the queries with the keys."""
    scale: float = 1.0
    masks: tuple[Mask, ...] = ()
    terms: tuple[relative.Term, ...] = ()
    zero_for: int = 0
    """As in ``Heads``."""


def mask_of(reader: LayerReader, tensor: str) -> Mask:
    return reader.arrays.of(tensor), reader.probes.shape(tensor)


def with_heads(reader: LayerReader, shape: tuple[Size, ...]) -> tuple[Size, ...]:
    """Split the first of three axes into the rows and the heads that ``torch.bmm`` joins."""
    if len(shape) != 3:
        return shape
    rows, heads = reader.probes.rows, shape[0][0] // reader.probes.rows[0]
    require(shape[0] == (rows[0] * heads, rows[1] * heads), "its rows are not its first axis")
    return rows, (heads, heads), *shape[1:]


def behind(reader: LayerReader, weights: str) -> Scores:
    """The scores whose softmax gives these weights for the values."""
    zeroed = ""
    weights = _before_regrouping(reader, weights)
    if (choice := reader.producer(weights, "Where")) and reader.scalar(choice.inputs[1]) == 0:
        zeroed, weights = choice.inputs[0], choice.inputs[2]
    if not (softmax := reader.producer(weights, "Softmax")):
        raise OtherPattern("it does not multiply with a stored matrix, or with a softmax")
    default = -1 if reader.graph.opset >= _SOFTMAX_DEFAULTS_TO_LAST_AXIS else 1
    last = len(reader.probes.shape(weights)) - 1
    require(softmax.attribute("axis", default) in (-1, last), "its softmax is not along the keys")
    scores = _scores(reader, softmax.inputs[0], _MOST_EDITS)
    if not zeroed:
        return scores
    test = reader.producer(zeroed, "IsNaN")
    if test and reader.source(test.inputs[0]) == reader.source(weights):
        return scores._replace(zero_for=2)
    # Zeroing the keys that were just hidden changes only a query that sees no key.
    hiding, arrays = reader.producer(softmax.inputs[0], "Where"), reader.arrays
    hides = hiding and hiding.inputs[1] not in reader.derived and len(scores.masks) == 1
    is_same = hiding and hides and arrays.of(hiding.inputs[0]) == arrays.of(zeroed)
    require(is_same, "it zeroes other weights than those that it masks")
    ((mask, shape),) = scores.masks
    return scores._replace(masks=((arrays.formula(_fully_hiding, mask), shape),), zero_for=1)


def _fully_hiding(mask: Array) -> Array:
    return np.where(mask < 0, FLOAT32.type(-np.inf), mask)


def _before_regrouping(reader: LayerReader, tensor: str) -> str:
    """Look through reshapes that only join the rows with the heads, or split them."""
    while node := reader.producer(tensor, "Reshape"):
        before, after = (
            with_heads(reader, reader.probes.shape(n)) for n in (node.inputs[0], tensor)
        )
        require(before == after, "it reshapes its scores")
        tensor = node.inputs[0]
    return tensor


def _scores(reader: LayerReader, tensor: str, edits: int) -> Scores:
    tensor = reader.source(_before_regrouping(reader, tensor))
    if not (node := reader.graph.producers.get(tensor)) or edits < 0:
        raise Unsupported("its scores are no product of queries and keys")
    if node.op == "MatMul":
        return Scores(node)
    if node.contrib == "FusedMatMul":
        require(not any(map(node.attribute, linears.TRANSPOSITIONS)))
        return Scores(node, node.attribute("alpha", 1.0))
    if scaled := reader.scaled(tensor):
        scores, factor = _scores(reader, scaled[0], edits - 1), scaled[1]
        require(not scores.masks, "its mask is scaled with its scores")
        terms = tuple(each._replace(scale=each.scale * factor) for each in scores.terms)
        return scores._replace(scale=scores.scale * factor, terms=terms)
    own = [name for name in node.inputs if name in reader.derived]
    for rest, floor in reader.operands(tensor, "Max"):
        if reader.scalar(floor) == LOWEST:  # as OPT does, so that two masks do not overflow
            scores = _scores(reader, rest, edits - 1)
            require(len(scores.masks) == 1, f"its scores pass the {node}")
            ((array, shape),) = scores.masks
            floored = reader.arrays.formula(np.maximum, array, reader.arrays.of(floor))
            return scores._replace(masks=((floored, shape),))
    require(own and node.op in ("Add", "Where"), f"its scores pass the {node}")
    for rest, added in reader.operands(tensor, "Add") if len(own) > 1 else ():
        if more := relative.terms(reader, added):
            scores = _scores(reader, rest, edits - 1)
            return scores._replace(terms=(*scores.terms, *more))
    require(
        len(own) == 1,
        f"the {node} gives its scores a bias or a mask that depends on the hidden states",
    )
    mask, scores = _added_by(reader, node, own[0]), _scores(reader, own[0], edits - 1)
    return scores._replace(masks=(*scores.masks, mask))


def _added_by(reader: LayerReader, node: Node, scores: str) -> Mask:
    """What an Add or a Where adds to the scores."""
    arrays, others = reader.arrays, [name for name in node.inputs if name != scores]
    array, shape = mask_of(reader, others[0])
    if node.op == "Where":
        fill = reader.scalar(others[1]) or 0
        require(fill <= _SWAMPING, "it replaces scores by a number that does not hide them")
        choices = [
            arrays.literal(FLOAT32.type(0 if n == scores else fill)) for n in node.inputs[1:]
        ]
        array = arrays.formula(np.where, array, *choices)
    if len(reader.probes.shape(node.outputs[0])) == len(shape) == 3 and shape[0] != (1, 1):
        shape = with_heads(reader, shape)
        array = arrays.formula(_split_heads, array, arrays.literal(shape[1][0]))
    return array, shape


def _split_heads(mask: Array, heads: Array) -> Array:
    return mask.reshape(-1, heads.item(), *mask.shape[1:])
