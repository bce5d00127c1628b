"""Go through a graph, and read each node that one of the patterns knows as a native matrix."""

from collections.abc import Callable, Sequence

from onnxtransform._execution.transformer.patterns import (
    activations,
    attention,
    convolutions,
    linears,
    moves,
    norms,
    picks,
    pooling,
    rotary,
)
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import View
from onnxtransform._execution.transformer.reasons import OtherPattern, Unsupported
from onnxtransform._graph.node import Node

_Pattern = Callable[[LayerReader, Node], View | Sequence[View | None]]
_Table = dict[str, tuple[tuple[str, ...], list[_Pattern]]]
_NORM = ("axis", "epsilon", "stash_type")
_ROTARY = ("interleaved", "num_heads", "rotary_embedding_dim")
_HEADS = ("num_heads", "scale", "mask_filter_value", "unidirectional")
_PROJECTED = (*_HEADS, "qkv_hidden_sizes", "do_rotary", "past_present_share_buffer")
_GROUPED = (
    *("num_heads", "kv_num_heads", "scale", "local_window_size", "softcap", "smooth_softmax"),
    *("do_rotary", "rotary_interleaved"),
)
# For each operator, the attributes that may differ from their defaults, and the patterns that end
# at it, in the order in which they are tried. "ms." stands for ONNX Runtime's own operators.
_PATTERNS: _Table = {
    "Add": ((), [rotary.written_out, moves.arithmetic]),
    "Sub": ((), [moves.arithmetic]),
    "Mul": (
        (),
        [linears.dynamic_written_out, norms.written_out, activations.written_out, moves.arithmetic],
    ),
    "Div": ((), [norms.written_out, moves.arithmetic]),
    "MatMul": ((), [linears.plain, attention.written_out]),
    "ms.FusedMatMul": (("alpha", *linears.TRANSPOSITIONS), [linears.scaled]),
    "Gemm": (("alpha", "beta", "transA", "transB"), [linears.plain]),
    "ms.MatMulNBits": (linears.BLOCK_ATTRIBUTES, [linears.in_blocks]),
    "ms.DynamicQuantizeMatMul": ((), [linears.dynamic_fused]),
    "ms.MatMulIntegerToFloat": ((), [linears.dynamic_fused]),
    "LayerNormalization": (_NORM, [norms.operator]),
    "RMSNormalization": (_NORM, [norms.operator]),
    "ms.SimplifiedLayerNormalization": (_NORM, [norms.operator]),
    "ms.SkipLayerNormalization": (("epsilon",), [norms.with_skip]),
    "ms.SkipSimplifiedLayerNormalization": (("epsilon",), [norms.with_skip]),
    "ms.EmbedLayerNormalization": (("epsilon", "mask_index_type"), [norms.with_embeddings]),
    "ms.QEmbedLayerNormalization": (("epsilon",), [norms.with_embeddings]),
    "Attention": (("is_causal", "scale", "q_num_heads", "kv_num_heads"), [attention.operator]),
    "ms.Attention": (_PROJECTED, [attention.with_projections]),
    "ms.QAttention": (_PROJECTED, [attention.with_projections]),
    "ms.MultiHeadAttention": (_HEADS, [attention.multi_head]),
    "ms.GroupQueryAttention": (_GROUPED, [attention.grouped]),
    "RotaryEmbedding": (_ROTARY, [rotary.operator]),
    "ms.RotaryEmbedding": ((*_ROTARY, "scale", "is_packed_batching"), [rotary.operator]),
    **dict.fromkeys(
        ["Relu", "Sigmoid", "Tanh", "ms.Gelu", "ms.BiasGelu", "ms.FastGelu"],
        ((), [activations.operator]),
    ),
    **dict.fromkeys(["Swish", "ms.QuickGelu"], (("alpha",), [activations.operator])),
    "Gelu": (("approximate",), [activations.operator]),
    "Identity": ((), [moves.reshape]),
    "Cast": (("to", "saturate", "round_mode"), [moves.reshape]),
    "Dropout": (("ratio", "seed"), [moves.dropout]),
    "Reshape": (("allowzero",), [moves.reshape]),
    "Flatten": (("axis",), [moves.reshape]),
    **dict.fromkeys(["Squeeze", "Unsqueeze"], (("axes",), [moves.reshape])),
    "Expand": ((), [moves.expand]),
    "Transpose": (("perm",), [moves.transpose]),
    "Concat": (("axis",), [rotary.partial, moves.concatenate]),
    "Split": (("axis", "split", "num_outputs"), [moves.split]),
    "Slice": (("starts", "ends", "axes"), [moves.cut]),
    "Gather": (("axis",), [picks.from_all_tokens, moves.gather]),
    "GatherElements": (("axis",), [picks.by_elements]),
    "GatherND": (("batch_dims",), [picks.by_coordinates]),
}
# Elsewhere a convolution is a step of its own, but the encoder of a decoder must be one program.
_WITH_CONVOLUTIONS: _Table = {
    **_PATTERNS,
    "Add": ((), [convolutions.with_bias, *_PATTERNS["Add"][1]]),
    "Mul": ((), [convolutions.quantized, *_PATTERNS["Mul"][1]]),
    "Conv": (convolutions.ATTRIBUTES, [convolutions.plain]),
}
# Only these can start a program. The others need an input that is native already.
_STARTS = {
    *(linears.plain, linears.in_blocks, linears.dynamic_fused, linears.dynamic_written_out),
    *(norms.operator, norms.written_out, norms.with_skip, norms.with_embeddings),
    *(attention.with_projections, convolutions.plain, convolutions.quantized),
}
# These operators end no pattern, but stand inside one.
_INNER_OPERATORS = {
    "Softmax": "an attention",
    **dict.fromkeys(["ReduceMean", "Sqrt", "Reciprocal"], "a layer or RMS normalization"),
    **dict.fromkeys(["DynamicQuantizeLinear", "MatMulInteger"], "a dynamically quantized layer"),
    "Erf": "a GELU",
    "Pow": "a GELU or a normalization",
    "Neg": "a rotary embedding",
}
# A pattern raises these for an invalid node, and ONNX Runtime will say what is wrong with it.
INVALID_NODE = (ArithmeticError, LookupError, StopIteration, TypeError, ValueError)


def read_graph(
    reader: LayerReader, nodes: Sequence[Node], convolves: bool = False
) -> dict[Node, Unsupported]:
    """Fill in the reader, and return why each node that reads a native tensor is not native."""
    table = _WITH_CONVOLUTIONS if convolves else _PATTERNS
    reasons, constants = {}, reader.probes.view.analysis.constants
    derived, from_native = reader.derived, reader.arrays.from_native
    for node in nodes:
        if not node.writes or node.writes[0] in constants:
            continue
        follows = not derived.isdisjoint(node.reads)
        if not from_native.isdisjoint(node.reads):
            from_native.update(node.writes)
        if follows and node.op == "Shape" and reader.has_known_shape(node.inputs[0]):
            continue
        reason = _read(reader, table, node, follows)
        if follows or not reason:
            derived.update(name for name in node.writes if name not in reader.special or follows)
            from_native.update(node.writes)
        if follows and reason:
            reasons[node] = reason
    return reasons


def _read(reader: LayerReader, table: _Table, node: Node, follows: bool) -> Unsupported | None:
    """Give the node's outputs their views, or else return the reason."""
    attributes, listed = table.get(node.full_op, ((), []))
    patterns = [each for each in listed if follows or each in _STARTS]
    if follows and (pooled := reader.graph.known.pooled.get(node.outputs[0])):
        patterns = [lambda reader, node: [pooling.pool(reader, node.outputs[0], *pooled)]]
    elif not patterns and (whole := _INNER_OPERATORS.get(node.full_op)):
        return OtherPattern(f"we run it only as part of {whole}", "operator")
    elif not patterns:
        return Unsupported("we have no kernel for it", "operator")
    elif unknown := reader.probes.unknown_attribute(node, attributes):
        return Unsupported(f"it has {unknown}, which we have no kernel for", "attribute")
    reasons: list[Unsupported] = []
    for pattern in patterns:
        try:
            found = pattern(reader, node)
            views = dict(
                zip(node.outputs, [found] if isinstance(found, View) else found, strict=False)
            )
            for tensor, view in views.items():
                if tensor and view and view.shape != reader.probes.shape(tensor):
                    raise Unsupported("its shape is not the one that we expect")
        except Unsupported as reason:
            # A traceback would keep the reader and its arrays alive in a cycle.
            reasons.append(reason.with_traceback(None))
        except INVALID_NODE:
            reasons.append(Unsupported())
        else:
            reader.views.update({tensor: view for tensor, view in views.items() if tensor and view})
            return None
    # The patterns go from the particular to the general, so the first that applies says the most.
    return next((each for each in reasons if not isinstance(each, OtherPattern)), reasons[-1])
