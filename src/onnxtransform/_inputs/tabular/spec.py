"""The sources that feed columns or a constant as they are."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source


@public
@dataclass(frozen=True, repr=False)
class Input(Source):
    """Feed columns to a model input, with options.

    Use it in an estimator's ``inputs`` where the bare columns are not enough. See
    :ref:`Input and Constant <columns#input-and-constant>`.

    Parameters
    ----------
    columns : str, int or list
        A column or a list of columns, by name or, for an array, by position.
    shape : tuple, default=None
        The shape of one row, where the model leaves it free. None or -1 leaves an axis free.
    row_axis : int or None, default=0
        The axis that runs over rows, or None if the input has no such axis. The default gives
        way to the batch axis of a recurrent operator that the input feeds. See
        :ref:`Awkward shapes <rows#awkward-shapes>`.
    fill : scalar, default=None
        The value that replaces nulls and NaN. See :ref:`Casting <columns#casting>`.
    categories : dict, default=None
        Each categorical column's values in the order of training, as ``{column: values}``. The
        model gets a value's position in that list.
    unknown : int or float, default=None
        The code for a value that ``categories`` lacks. By default such a value is an error.
    pad : scalar, default=None
        The value that pads rows of unequal length on the right. Without it, only rows of equal
        shape share a batch. See :ref:`Rows of different lengths <rows#rows-of-different-lengths>`.
    mask : str, default=None
        The model input that gets 1 for real positions and 0 for padding.
    column_axis : int, default=None
        The axis of one row along which several columns of lists are joined, where more than one
        would fit. For columns of single values, each group of columns, such as the lags of one
        series, fills one position of this axis. See
        :ref:`Several columns in a row <columns#several-columns-in-a-row-of-several-axes>`.
    allow_rounding : bool, default=False
        Whether to feed a whole number that the input's type must round, such as 1700000001 in
        float32, even where its last digits may matter. By default that is an error.

    See Also
    --------
    Constant : Feed the same value in every run.
    Text : Feed a column of text as tokens.
    Image : Feed a column of images as pixels.

    Examples
    --------
    This model returns what it is fed.

    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import Input, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 2] x) => (float[N, 2] fed) { fed = Identity(x) }
    ... ''')
    >>> people = pd.DataFrame({"age": [31, None], "city": ["Oslo", "Rome"]})
    >>> cities = {"city": ["Lima", "Oslo"]}
    >>> source = Input(["age", "city"], fill=0, categories=cities, unknown=-1)
    >>> OnnxTransformer(model, inputs=source).fit_transform(people)
       fed_0  fed_1
    0   31.0    1.0
    1    0.0   -1.0
    """

    columns: Hashable | Sequence[Hashable]
    _: KW_ONLY
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
    fill: Any = None
    categories: Mapping[Hashable, Sequence[Any]] | None = None
    unknown: float | None = None
    pad: Any = None
    mask: str | None = None
    column_axis: int | None = None
    allow_rounding: bool = False


@public
@dataclass(frozen=True, repr=False)
class Constant(Source):
    """Feed the same value to a model input in every run.

    Use it in an estimator's ``inputs`` for a threshold, an initial state, or an initializer that
    the model lets you override. See :ref:`Input and Constant <columns#input-and-constant>`.

    Parameters
    ----------
    value : scalar, array-like or None
        The value. None leaves out an optional input.
    row_axis : int, default=None
        A new axis along which the value is repeated once for each row, as for an initial state.

    See Also
    --------
    Input : Feed columns, with options.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import Constant, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N] price, float rate) => (float[N] tax) { tax = Mul(price, rate) }
    ... ''')
    >>> step = OnnxTransformer(model, inputs={"rate": Constant(0.25)})
    >>> step.fit_transform(pd.DataFrame({"price": [8.0, 10.0]}))
       tax
    0  2.0
    1  2.5
    """

    value: Any
    _: KW_ONLY
    row_axis: int | None = None
