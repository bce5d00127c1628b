"""The values that an attribute may have in a node that runs natively.

ONNX Runtime reads a value outside the specification in no one way. A switch of 2 is on for some
operators and off for others. So such a node is left to it.
"""

import math
from collections.abc import Callable
from typing import Any

import onnx

from onnxtransform._graph.node import Node

_Test = Callable[[Any], bool]


def _one_of(*values: Any) -> _Test:
    return values.__contains__


def _at_least(least: float) -> _Test:
    return lambda value: bool(least <= value < math.inf)


_SWITCHES = """
    allowzero do_rotary fmod interleaved is_causal is_packed_batching keepdims noop_with_empty_axes
    past_present_share_buffer rotary_interleaved saturate transA transB transBatchA transBatchB
    unidirectional upper zeros
"""
TESTS: dict[str, _Test] = {
    **dict.fromkeys(_SWITCHES.split(), _one_of(0, 1)),
    **dict.fromkeys(
        ["K", "N", "group", "kv_num_heads", "num_outputs", "q_num_heads"], _at_least(1)
    ),
    **dict.fromkeys(["block_size", "num_heads", "rotary_embedding_dim"], _at_least(0)),
    **dict.fromkeys(["epsilon", "scale"], _at_least(0)),
    **dict.fromkeys(["alpha", "beta"], math.isfinite),
    "Attention.scale": lambda value: 0 < value < math.inf,
    "Scaler.scale": lambda values: True,
    "accuracy_level": _one_of(0, 1, 2, 3, 4),
    "approximate": _one_of(b"none", b"tanh"),
    "batch_dims": _one_of(0, 1),
    "bits": _one_of(4, 8),
    "local_window_size": _at_least(-1),
    "mask_filter_value": lambda value: value < math.inf,
    "mask_index_type": _one_of(0, 1),
    "p": _one_of(1, 2),
    "round_mode": _one_of(b"up", b"down", b"nearest"),
    "smooth_softmax": _one_of(-1, 0),
    "softcap": _one_of(0),
    "stash_type": _one_of(onnx.TensorProto.FLOAT),
}
"""The tests by attribute name. An exception has its operator's name in front."""
_SHAPES = """
    axes axis dilations end ends gather_axis kernel_shape pads perm qkv_hidden_sizes quantize_axis
    split start starts strides
"""
_CHOICES = "aggregate_function output_dtype post_transform to"
_DATA = """
    base_values base_values_as_tensor classes_strings coefficients intercepts membership_values
    n_targets offset pattern targets tree_roots value
"""
_WITHOUT_EFFECT = "multi_class ratio seed"
_LEFT_TO_THE_RULE = frozenset((_SHAPES + _CHOICES + _DATA + _WITHOUT_EFFECT).split())
"""The rule that reads one of these holds it to the tensors' shapes, or to a list of its own."""
_TABLES = (
    *("cats_", "class_", "classlabels_", "default_", "imputed_", "keys_", "leaf_", "nodes_"),
    *("replaced_", "target_", "values_"),
)
"""The prefixes of the tables of trees, encoders and imputers, which are data too."""


def takes_any_value(name: str) -> bool:
    return name in _LEFT_TO_THE_RULE or name.startswith(_TABLES)


def has_listed_value(node: Node, given: onnx.AttributeProto) -> bool:
    test = TESTS.get(f"{node.full_op}.{given.name}") or TESTS.get(given.name)
    if test is None:
        return takes_any_value(given.name)
    try:
        return test(onnx.helper.get_attribute_value(given))
    except TypeError:  # ONNX Runtime's own operators have no schema to say that it is mistyped
        return False
