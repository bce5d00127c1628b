"""The errors that users see, and the pieces that their messages are made of."""

import difflib
import reprlib
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, TypeVar

from onnxtransform._core.message import InPython, Message, Row, Words, parts_of
from onnxtransform._core.public import public, with_doc_parts

E = TypeVar("E", bound="OnnxTransformError")
_SHORT = reprlib.Repr()
_SHORT.maxother = 64  # room for a timestamp
_FIELDS = """
Attributes
----------
row : int or None
    The position of the row at fault, counted from 0, or None if the error is not about one row.
column : str, int or None
    The column at fault, or None if the error is not about one column.

Other Parameters
----------------
cause, hint, row, column : object
    Only the library creates its errors, so the constructor's arguments are not public.
"""


@public
@with_doc_parts(fields=_FIELDS)
class OnnxTransformError(ValueError):
    """The base class of all errors, and a ``ValueError``.

    The message says what went wrong, and then how to fix it. An invalid parameter may raise this
    class itself. See :ref:`Errors <columns#errors>`.

    $fields

    See Also
    --------
    ModelError : The model cannot be found, read or loaded.
    SchemaError : The columns do not fit the model.
    CastError : A value does not fit its input.
    ExecutionError : The model failed on a row.
    MemoryLimitError : The memory limit is too small.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxTransformer, OnnxTransformError
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N] age) => (int64[N] y) { y = Abs(age) }
    ... ''')
    >>> try:
    ...     OnnxTransformer(model).transform(pd.DataFrame({"age": [31, 45, None]}))
    ... except OnnxTransformError as error:
    ...     print(type(error).__name__, error.row, error.column)
    CastError 2 age
    """

    def __init__(
        self,
        cause: Words,
        hint: Words | None = None,
        *,
        row: int | None = None,
        column: Hashable | None = None,
    ) -> None:
        self.cause, self.hint = Message(cause), Message(hint or "")
        rows = {part.number for part in parts_of(self.message) if isinstance(part, Row)}
        self.row = rows.pop() if row is None and len(rows) == 1 else row
        self.column = column
        super().__init__(str(self.message))

    @property
    def message(self) -> Message:
        """The cause, and then the hint."""
        return self.cause + "\nHint: " + self.hint if self.hint else self.cause


@public
@with_doc_parts(fields=_FIELDS)
class ModelError(OnnxTransformError):
    """The model cannot be found, read or loaded.

    It is also raised if the model's files are no longer the fitted ones, if its configuration is
    not supported, and if :func:`to_onnx` cannot export a step exactly.

    $fields

    See Also
    --------
    OnnxTransformError : The base class of all errors.

    Examples
    --------
    >>> from onnxtransform import ModelError, describe
    >>> try:
    ...     describe(b"not a model")
    ... except ModelError as error:
    ...     print(error)
    The model given as bytes is not an ONNX model: it is not in protobuf format.
    Hint: check that the file is a complete .onnx file, and not a pickle or an archive.
    """


@public
@with_doc_parts(fields=_FIELDS)
class SchemaError(OnnxTransformError):
    """The table's columns do not fit the model's inputs or outputs.

    A column is missing, say, or the columns do not have the width of their input. See
    :ref:`Binding columns to inputs <columns#binding-columns-to-inputs>`.

    $fields

    See Also
    --------
    OnnxTransformError : The base class of all errors.
    describe : List a model's inputs and outputs.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxTransformer, SchemaError
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N] age) => (int64[N] y) { y = Abs(age) }
    ... ''')
    >>> try:
    ...     OnnxTransformer(model, inputs="year").fit(pd.DataFrame({"years": [31]}))
    ... except SchemaError as error:
    ...     print(error)
    The table has no column 'year' for model input 'age'.
    Hint: did you mean 'years'?
    """


@public
@with_doc_parts(fields=_FIELDS)
class CastError(OnnxTransformError, TypeError):
    """A value cannot become the type that a model input needs.

    It is also a ``TypeError``. See :ref:`Casting <columns#casting>`.

    $fields

    See Also
    --------
    OnnxTransformError : The base class of all errors.
    Input : Fill nulls, code categories, or allow rounding.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import CastError, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N] age) => (int64[N] y) { y = Abs(age) }
    ... ''')
    >>> try:
    ...     OnnxTransformer(model).transform(pd.DataFrame({"age": [31.0, 1.5]}))
    ... except CastError as error:
    ...     print(error.row, error.column)
    1 age
    """


@public
@with_doc_parts(fields=_FIELDS)
class ExecutionError(OnnxTransformError):
    """The model failed, or gave a result that does not line up with the rows.

    If a batch fails, the error names the first row that fails. See
    :ref:`Awkward shapes <rows#awkward-shapes>`.

    $fields

    See Also
    --------
    OnnxTransformError : The base class of all errors.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import ExecutionError, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (int64[N] item) => (float[N] price) <float[2] prices = {9.5, 4.0}> {
    ...         price = Gather(prices, item)
    ...     }
    ... ''')
    >>> step = OnnxTransformer(model).fit(pd.DataFrame({"item": [0, 1]}))
    >>> try:
    ...     step.transform(pd.DataFrame({"item": [1, 0, 7]}))
    ... except ExecutionError as error:
    ...     print(error.row)
    2
    """


class NodeError(ExecutionError):
    """A kernel failed."""

    node: str | None = None
    """The name of its node, if that is known."""

    def at(self, node: str | None) -> "NodeError":
        self.node = node
        return self


class UnknownCategoryError(NodeError):
    """A one-hot encoder inside the model met a value that it has no column for."""


@public
@with_doc_parts(fields=_FIELDS)
class MemoryLimitError(OnnxTransformError):
    """The work cannot be done inside ``memory_limit``.

    It is raised before the memory is taken, and names a limit that will do. See
    :ref:`The limit <streaming#the-limit>`.

    $fields

    See Also
    --------
    OnnxTransformError : The base class of all errors.
    compress : Store a model's weights in a smaller type.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import MemoryLimitError, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
    ... ''')
    >>> for limit in ("1MiB", "64MiB"):
    ...     try:
    ...         print(OnnxTransformer(model, memory_limit=limit).transform([[4.0]]))
    ...     except MemoryLimitError:
    ...         print(limit, "is too small")
    1MiB is too small
    [[2.]]
    """


@public
class OnnxTransformWarning(UserWarning):
    """The result may not be what was meant.

    All warnings of this library have this class, which is a ``UserWarning``. They report a
    truncated text, say, or a provider that did not load.

    Other Parameters
    ----------------
    message : object
        Only the library creates its warnings, so the constructor's argument is not public.

    See Also
    --------
    OnnxTransformError : The base class of all errors.

    Examples
    --------
    >>> import warnings
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxTransformer, OnnxTransformWarning
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
    ... ''')
    >>> step = OnnxTransformer(model, providers=["NoSuchProvider"], fallback_to_cpu=True)
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", OnnxTransformWarning)
    ...     step.transform([[4.0]])
    array([[2.]], dtype=float32)
    >>> caught[0].category.__name__
    'OnnxTransformWarning'
    """

    def __init__(self, message: Words) -> None:
        self.message = Message(message)
        super().__init__(str(message))


def unreadable(message: str) -> ModelError:
    """The error for a failed read. The native reader raises it too."""
    other_copy = InPython(", or point to an intact copy with set_params(model=...)")
    return ModelError(message, "restore the model's files" + other_copy + ".")


def renumber(error: OnnxTransformError, first_row: int, part: str = "") -> None:
    """Make an error about a chunk name its rows in the whole table, or in the table's ``part``."""
    map_rows(error, lambda row: row + first_row, part)


def map_rows(error: OnnxTransformError, number: Callable[[int], int], part: str = "") -> None:
    """Give each row that the error names its ``number`` in the table that the rows came from."""
    if error.row is not None:
        error.row = number(error.row)

    def moved(each: Words) -> Words:
        return Row(number(each.number), part or each.within) if isinstance(each, Row) else each

    error.cause = Message(*map(moved, parts_of(error.cause)))
    error.hint = Message(*map(moved, parts_of(error.hint)))
    error.args = (str(error.message),)


def moved_to(error: E, row: int) -> E:
    """Copy an error about one row, without its traceback, and give that row another number."""
    assert error.row is not None
    moved = type(error).__new__(type(error))
    vars(moved).update(vars(error))
    renumber(moved, row - error.row)
    return moved


def listing(names: Iterable[Hashable], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more if shown else "none"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def suggestion(name: Hashable, known: Iterable[Hashable]) -> str:
    """A hint for a name that is not among the known ones."""
    by_text = {str(each): each for each in known}
    close = difflib.get_close_matches(str(name), by_text)
    if close:
        return f"did you mean {' or '.join(repr(by_text[text]) for text in close)}?"
    return f"choose from {listing(by_text.values())}."


def short(value: object) -> str:
    """A user's value as a message shows it."""
    plain = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
    return _SHORT.repr(plain)


def check_choice(name: Words, value: Any, choices: Collection[Any]) -> None:
    """Pass a parameter of the estimators as a ``Parameter``, so that the shell names its flag."""
    if getattr(value, "ndim", 0) or value not in list(choices):
        cause = name + f"={short(value)} is not valid."
        raise OnnxTransformError(cause, suggestion(value, choices))
