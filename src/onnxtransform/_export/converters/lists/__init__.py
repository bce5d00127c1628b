"""The closed lists: each estimator that can be exported, with its converter and its parameters.

``conformance/`` walks scikit-learn's parameters against these lists, and tries each value.
"""

from onnxtransform._export.converters.lists.predictors import PREDICTORS
from onnxtransform._export.converters.lists.transformers import TRANSFORMERS

__all__ = ["PREDICTORS", "TRANSFORMERS"]
