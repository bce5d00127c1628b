"""A rule per file. Where several match at one node, the first in this list is taken."""

from onnxtransform._lowering.rules import attention, conv, gather, matmul, scaler

RULES = (matmul.RULE, conv.RULE, gather.RULE, attention.RULE, scaler.RULE)
