"""A tensor to return, and what is done to it first."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from onnxtransform._core.public import public
from onnxtransform._core.spec import Spec


@public
@dataclass(frozen=True, repr=False)
class Output(Spec):
    """Return a tensor of the model, after pooling or an activation.

    Use it wherever an estimator takes the name of a tensor. ``pool``, ``take`` and ``apply`` run in
    that order, inside the graph, so the large tensor never reaches Python. See
    :ref:`Pooling and activations <text-and-images#pooling-and-activations>`.

    Parameters
    ----------
    tensor : str
        The name of a graph output, or of any tensor inside the graph.
    pool : {"mean", "max", "first", "last", "log_likelihood"}, default=None
        How to reduce the tensor over a row's real tokens, or over its pixels. "log_likelihood" is
        for a decoder's logits, and gives the mean log-probability of the row's own next tokens.
        See :ref:`Scoring with a decoder <transformers#scoring-with-a-decoder>`.
    apply : {"softmax", "log_softmax", "sigmoid", "argmax", "normalize"}, default=None
        A function to apply along the last axis. "normalize" scales to unit length.
    shape : tuple, default=None
        The shape of one row's final result. The tensor is reshaped to it.
    row_axis : int or None, default=0
        The axis that runs over rows. With None, each row runs alone and gets the whole tensor.
        See :ref:`Awkward shapes <rows#awkward-shapes>`.
    take : list of int or str, default=None
        The positions of the last axis to keep. With a :class:`Text`, they may be words that are
        single tokens.

    See Also
    --------
    describe : List the tensors of a model.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxTransformer, Output
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 2] x) => (float[N, 2] y) { y = Abs(x) }
    ... ''')
    >>> outputs = {"unit": Output("y", apply="normalize"), "best": Output("y", apply="argmax")}
    >>> points = pd.DataFrame({"a": [3.0, -2.0], "b": [4.0, 0.0]})
    >>> OnnxTransformer(model, outputs=outputs).fit_transform(points)
       unit_0  unit_1  best
    0     0.6     0.8     1
    1     1.0     0.0     0
    """

    tensor: str
    _: KW_ONLY
    pool: str | None = None
    apply: str | None = None
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
    take: Sequence[int | str] | None = None
