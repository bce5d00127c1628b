"""A rule per file. Where several match at one node, the first in this list is taken."""

from onnxtransform._execution.dense import rule as dense
from onnxtransform._execution.dense import tail_rule as tail
from onnxtransform._execution.rules import attention, conv, gather, matmul, scaler, signal_convs
from onnxtransform._execution.transformer import quantized_rule as quantized
from onnxtransform._execution.trees import categories_rule as categories
from onnxtransform._execution.trees import ensemble_rule as trees
from onnxtransform._execution.trees import linear_rule as linear
from onnxtransform._execution.trees import passing_rule as passing

RULES = tuple(
    each.RULE
    for each in (
        trees,
        dense,
        linear,
        passing,
        tail,
        categories,
        quantized,
        matmul,
        conv,
        signal_convs,
        gather,
        attention,
        scaler,
    )
)
RULES = (*RULES, signal_convs.LONE_RULE)
