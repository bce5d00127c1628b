"""Attention: written out, as ONNX's operator, or as one of ONNX Runtime's four."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.matrices import CAUSAL, Heads, Matrix, MatrixKind
from onnxtransform._execution.transformer.packing import fitted_mask
from onnxtransform._execution.transformer.patterns import linears, relative, rotary, scores
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.scores import LOWEST, Mask, mask_of
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, View, columns
from onnxtransform._execution.transformer.reasons import require
from onnxtransform._execution.transformer.step import MaskShape
from onnxtransform._execution.transformer.weights import float_weight
from onnxtransform._graph.node import Node

_GROUPED_BIAS = 10  # the place of GroupQueryAttention's attention_bias
_CAUSAL_ACROSS = "it is causal, but its queries and its keys come from different sequences"


def _attend(
    reader: LayerReader,
    operands: list[View],
    scale: float,
    masks: list[Mask],
    window: int = 0,
    zero_for: int = 0,
) -> View:
    """The operands and the result are [rows, heads, tokens, depth]."""
    parts, counts = [], []
    for view in operands:
        require(len(view.axes) == 4 and (view.axis_of(ROWS), view.axis_of(TOKENS)) == (0, 2))
        heads, depth = view.axes[1], view.shape[3][0]
        heads = heads[:-1] if heads and heads[-1].stride == 0 else heads  # repeated for a group
        counts.append(heads[0].size[0] if heads else 1)
        require(
            (heads, view.axes[3]) == (columns(counts[-1], depth), columns(depth)),
            "its heads are interleaved",
        )
        parts.append(view._replace(axes=(heads, view.axes[3])).part)
    (query, key, value), count = operands, operands[0].shape[1][0]
    require(counts[0] == count and counts[1] == counts[2] and count % counts[1] == 0)
    require(query.shape[3] == key.shape[3] and key.shape[1] == value.shape[1])
    reader.levels.tie(key.matrix.level, value.matrix.level)
    require(not window or reader.is_self_attention(query, key), _CAUSAL_ACROSS)
    mask = _joined(reader, masks, query, key)
    sizes, width = Heads(count, counts[1], window, zero_for), count * value.shape[3][0]
    level = query.matrix.level
    matrix = Matrix(MatrixKind.ATTEND, tuple(parts), width, level, sizes, scale, array=mask)
    return reader.plain(matrix).split_heads(count)


def _joined(reader: LayerReader, masks: list[Mask], query: View, key: View) -> str:
    if not masks:
        return ""
    whole = (*query.shape[:3], key.shape[2])
    shapes = [((1, 1),) * (4 - len(shape)) + shape for _, shape in masks]
    for shape in shapes:
        require(
            all(own in ((1, 1), size) for own, size in zip(shape, whole, strict=True)),
            "its mask does not fit its scores",
        )
    name = functools.reduce(functools.partial(reader.arrays.formula, np.add), (n for n, _ in masks))
    name = reader.arrays.formula(fitted_mask, name, reader.sizes(query), reader.sizes(key))
    queries = query.matrix.level if any(s[2] != (1, 1) for s in shapes) else 0
    reader.mask_shapes[name] = MaskShape(max(s[1][0] for s in shapes), queries, key.matrix.level)
    return name


def _operand(reader: LayerReader, tensor: str, order: tuple[int, ...] = (0, 2, 1, 3)) -> View:
    """The program starts at an operand that it does not compute, such as keys that are an input.

    ``order`` transposes an operand with four axes to [rows, tokens, heads, depth].
    """
    if tensor in reader.derived or tensor in reader.views:
        return reader.view(tensor)
    shape, array = reader.probes.shape(tensor), reader.arrays.of(tensor)
    require(reader.probes.element_type(tensor) == TensorProto.FLOAT, "it is not float32")
    if len(shape) == 3:
        return reader.start(array, shape, tensor)
    rows, tokens, heads, depth = (shape[axis] for axis in order)
    array = reader.arrays.formula(_merged_heads, array, reader.arrays.literal(order))
    view = reader.start(array, (rows, tokens, (heads[0] * depth[0], heads[1] * depth[1])), tensor)
    view = view.reshaped([reader.probes.rows, tokens, heads, depth])
    return view.transposed(np.argsort(order).tolist())


def _merged_heads(values: Array, order: Array) -> Array:
    moved = values.transpose(order.tolist())
    return moved.reshape(*moved.shape[:2], moved.shape[2] * moved.shape[3])


def written_out(reader: LayerReader, node: Node) -> View:
    """``node`` multiplies the result of the softmax with the values."""
    product, scale, masks, terms, zero_for = scores.behind(reader, node.inputs[0])
    query, query_scale = _unscaled(reader, product.inputs[0], (0, 2, 1, 3))
    key, key_scale = _unscaled(reader, product.inputs[1], (0, 3, 1, 2))
    query, key, value = (
        view.reshaped(scores.with_heads(reader, view.shape)) if len(view.axes) == 3 else view
        for view in (query, key, _operand(reader, node.inputs[1]))
    )
    ranks = {len(reader.probes.shape(name)) for name in product.inputs}
    require(len(ranks) == len({len(reader.probes.shape(name)) for name in node.inputs}) == 1)
    require(len(key.axes) == 4 and key.shape[1] == query.shape[1], "its heads do not match")
    key, scale = key.transposed([0, 1, 3, 2]), scale * query_scale * key_scale
    result = _attend(reader, [query, key, value], scale, list(masks), 0, zero_for)
    if terms:
        require(len({each.of_keys for each in terms}) == len(terms), "it repeats a relative term")
        found = (relative.operand(reader, each, query, key, scale) for each in terms)
        tables, relatives = zip(*found, strict=True)
        inputs = (*result.matrix.inputs, *tables)
        result = result.of(replace(result.matrix, inputs=inputs, relatives=relatives))
    shape = reader.probes.shape(node.outputs[0])
    return result if len(shape) == 4 else result.reshaped(shape)


def _unscaled(reader: LayerReader, tensor: str, order: tuple[int, ...]) -> tuple[View, float]:
    scaled = reader.scaled(tensor) if tensor in reader.derived else None
    source, factor = scaled or (tensor, 1.0)
    return _operand(reader, source, order), factor


def _require_empty(reader: LayerReader, node: Node, *places: int) -> None:
    given = [place for place in places if not reader.probes.is_empty(node.input(place))]
    require(not given, f"it is given a cache or another optional input, at position {given[:1]}")


def _with_pasts(reader: LayerReader, node: Node, operands: list[View], place: int) -> list[View]:
    """The operator's caches are its inputs from ``place`` on, and its second and third outputs."""
    pasts, presents = map(node.input, (place, place + 1)), [*node.outputs, "", ""][1:3]
    joined = zip(operands[1:], pasts, presents, strict=True)
    return [operands[0], *(reader.with_past(*each, by_operator=True) for each in joined)]


def _heads(reader: LayerReader, tensor: str, count: int) -> View:
    view = _operand(reader, tensor)
    return view.split_heads(count) if len(view.axes) == 3 else view


def operator(reader: LayerReader, node: Node) -> View:
    _require_empty(reader, node, 6)
    counts = [node.attribute(f"{name}_num_heads", 0) for name in ("q", "kv", "kv")]
    operands, masks = list(map(_heads, [reader] * 3, node.inputs, counts)), []
    operands = _with_pasts(reader, node, operands, 4)
    if node.input(3):
        array, shape = mask_of(reader, node.inputs[3])
        require(shape[-1] == operands[1].shape[2], "its mask is shorter than its keys")
        masks = [(reader.arrays.formula(_as_addend, array), shape)]
    scale = node.attribute("scale", operands[0].shape[3][0] ** -0.5)
    window, (query, key, _) = CAUSAL * (node.attribute("is_causal") == 1), operands
    if window and not reader.is_self_attention(query, key):
        hidden = reader.arrays.formula(_later_keys_hidden, reader.sizes(query), reader.sizes(key))
        window, masks = 0, [*masks, (hidden, (query.shape[2], key.shape[2]))]
    result = _attend(reader, operands, scale, masks, window, 1)
    return result.merge_heads() if len(reader.probes.shape(node.inputs[0])) == 3 else result


def _later_keys_hidden(queries: tuple[int, int], keys: tuple[int, int]) -> Array:
    return np.asarray(_as_addend(np.tri(queries[1], keys[1], dtype=bool)))


def _as_addend(mask: Array) -> Any:
    """For ONNX Runtime, the lowest float masks a key as fully as -inf does."""
    if mask.dtype == bool:
        return np.where(mask, FLOAT32.type(0), FLOAT32.type(-np.inf))
    return np.where(mask == LOWEST, FLOAT32.type(-np.inf), mask)


def _key_mask(reader: LayerReader, node: Node, tensor: str, fill: float, key: View) -> Mask:
    """Make a mask from each row's length, or from 0 and 1 for each key."""
    arrays, (array, shape) = reader.arrays, mask_of(reader, tensor)
    rows, tokens = reader.probes.rows, key.shape[2]
    require(reader.probes.element_type(tensor) == TensorProto.INT32)
    require(shape in ((rows,), (rows, tokens)), "its mask is neither lengths nor one value a key")
    if shape == (rows,) and node.contrib != "MultiHeadAttention":
        array = arrays.never_negative(array)
    name = arrays.formula(_hiding, array, reader.sizes(key), arrays.literal(FLOAT32.type(fill)))
    return name, (rows, (1, 1), (1, 1), tokens)


def _hiding(given: Array, sizes: tuple[int, int], fill: Array) -> Array:
    seen = np.arange(sizes[1]) < given[:, None] if given.ndim == 1 else given > 0
    return np.where(seen, FLOAT32.type(0), fill)[:, None, None, :]


def _microsoft(reader: LayerReader, node: Node, operands: list[View], mask: str, bias: str) -> View:
    get, fill = node.attribute, node.attribute("mask_filter_value", -1e4)
    operands = [v.split_heads(get("num_heads")) if len(v.axes) == 3 else v for v in operands]
    require(operands[0].shape[1][0] == get("num_heads"))
    if node.contrib == "MultiHeadAttention":
        operands = _with_pasts(reader, node, operands, 6)
    masks = [_key_mask(reader, node, mask, fill, operands[1])] if mask else []
    window = CAUSAL * get("unidirectional", 0)
    require(not window or reader.is_self_attention(*operands[:2]), _CAUSAL_ACROSS)
    # ONNX Runtime gives the later keys the lowest float. A query whose earlier keys are all hidden
    # by as low a number therefore sees the later ones, which a causal window never does.
    if masks and window and fill <= LOWEST:
        ((keys, (rows, heads, _, tokens)),) = masks
        if reader.graph.known.padding_masks or operands[0].shape[2] != tokens:
            masks = [(reader.arrays.formula(_padded_at_the_end, keys), masks[0][1])]
        else:
            window, shape = 0, (rows, heads, tokens, tokens)
            masks = [(reader.arrays.formula(_with_later_keys_lowest, keys), shape)]
    masks += [mask_of(reader, bias)] if bias else []
    scale = get("scale") or operands[0].shape[3][0] ** -0.5
    return _attend(reader, operands, scale, masks, window).merge_heads()


def _padded_at_the_end(mask: Array) -> Array:
    if ((mask[..., :1] < 0) & (mask == 0)).any():
        raise ValueError("the model masks a row's first token, which is no padding")
    return mask


def _with_later_keys_lowest(mask: Array) -> Array:
    return np.where(np.tri(mask.shape[-1], dtype=bool), mask, FLOAT32.type(LOWEST))


def _thirds(view: View, widths: list[int]) -> list[View]:
    ends = np.cumsum([0, *widths]).tolist()
    require(len(widths) == 3 and ends[-1] == view.shape[-1][0])
    return [view.sliced(-1, *ends[place : place + 2]) for place in range(3)]


def with_projections(reader: LayerReader, node: Node) -> View:
    """ONNX Runtime's Attention and QAttention, which hold the weights for all three operands."""
    given: list[Any] = [node.input(place) for place in range(9)]
    require(not node.attribute("do_rotary") and not node.attribute("past_present_share_buffer"))
    if node.contrib == "QAttention":
        values, weight, bias, scale, scales, mask, zero, zeros, _ = given
        _require_empty(reader, node, 8)
        source, added = linears.before_quantizing(reader, values, scale, zero), ""
        linear = linears.byte_linear(reader, weight, scales, zeros)
    else:
        source, weight, bias, mask, _, added = given[:6]
        _require_empty(reader, node, 4, 6)
        linear = float_weight(weight, reader.probes.view)
    joined = linears.multiplied(reader, source, linear, reader.optional(bias))
    widths = node.attribute("qkv_hidden_sizes") or [linear.columns // 3] * 3
    return _microsoft(reader, node, _thirds(joined, widths), mask, added)


def multi_head(reader: LayerReader, node: Node) -> View:
    _require_empty(reader, node, *range(8, len(node.inputs)))
    require(node.input(1) and node.input(2), "its keys and values are packed with another operand")
    operands = [_operand(reader, name) for name in node.inputs[:3]]
    if (bias := reader.optional(node.input(3))) is not None:
        require(all(len(view.axes) == 3 for view in operands), "it has a bias and split heads")
        parts = np.split(bias, np.cumsum([view.vectors.width for view in operands[:2]]))
        operands = [
            reader.affine(view, bias=part) for view, part in zip(operands, parts, strict=True)
        ]
    return _microsoft(reader, node, operands, node.input(4), node.input(5))


def grouped(reader: LayerReader, node: Node) -> View:
    """GroupQueryAttention. Without a cache it must be given a whole prompt, and no bias."""
    get, arrays = node.attribute, reader.arrays
    bias = node.input(_GROUPED_BIAS) if reader.is_past(node.input(3)) else ""
    others = (n for n in range(9, len(node.inputs)) if not (bias and n == _GROUPED_BIAS))
    _require_empty(reader, node, *others)
    counts = [get("num_heads"), get("kv_num_heads"), get("kv_num_heads")]
    operands = [reader.view(name) for name in node.inputs[:3] if name]
    if len(operands) == 1:
        depth = operands[0].vectors.width // sum(counts)
        operands = _thirds(operands[0], [count * depth for count in counts])
    operands = list(map(View.split_heads, operands, counts))
    if get("do_rotary"):
        sizes = (reader.sizes(v) for v in (operands[1], _with_pasts(reader, node, operands, 3)[1]))
        positions = arrays.formula(_last_positions, *sizes)
        caches, neighbours = list(node.inputs[7:9]), bool(get("rotary_interleaved"))
        operands[:2] = (
            rotary.by_caches(reader, v, caches, positions, neighbours) for v in operands[:2]
        )
    operands = _with_pasts(reader, node, operands, 3)
    name = arrays.formula(
        _prompt_mask, *map(arrays.of, node.inputs[5:7]), reader.sizes(operands[1])
    )
    masks: list[Mask] = [(name, (reader.probes.rows, (1, 1), (1, 1), operands[1].shape[2]))]
    masks += [mask_of(reader, bias)] if bias else []
    window, scale = get("local_window_size", -1), get("scale") or operands[0].shape[3][0] ** -0.5
    require(window != 0 and window < CAUSAL)
    return _attend(
        reader, operands, scale, masks, CAUSAL if window < 0 else window, 1
    ).merge_heads()


def _last_positions(new: tuple[int, int], every: tuple[int, int]) -> Array:
    return np.arange(every[1] - new[1], every[1])


def _prompt_mask(lasts: Array, total: Array, sizes: tuple[int, int]) -> Array:
    if total.item() != sizes[1] or not ((lasts >= 0) & (lasts < sizes[1])).all():
        raise ValueError("the attention mask does not fit the tokens, or hides all of a row")
    return _hiding(lasts.ravel() + 1, sizes, np.array(-np.inf, FLOAT32))
