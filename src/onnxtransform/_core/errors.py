"""The errors that users see, and the pieces that their messages are made of."""

import difflib
import itertools
import reprlib
from collections.abc import Collection, Hashable, Iterable
from typing import Any, TypeVar

from onnxtransform._core.public import public

E = TypeVar("E", bound="OnnxTransformError")
_SHORT = reprlib.Repr()
_SHORT.maxother = 64  # room for a timestamp
_ROW_MARK = "\0row\0"  # repr escapes NUL, so no name or value in a message holds this


def row_named(row: int) -> str:
    """Stands for "row 17" in an error's message or hint.

    The code that finds a fault sees only one chunk of the table. So the number stays data, and is
    put into words once ``renumber`` has said where the chunk lies.
    """
    return f"{_ROW_MARK}{int(row)}{_ROW_MARK}"


@public
class OnnxTransformError(ValueError):
    """Base class of all errors. The message says what went wrong, then how to fix it.

    ``row`` and ``column`` say where in the table, and are ``None`` where they do not apply.
    """

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        *,
        row: int | None = None,
        column: Hashable | None = None,
    ) -> None:
        parts = (f"{message}\nHint: {hint}" if hint else message).split(_ROW_MARK)
        self._words, self._rows = parts[::2], [*map(int, parts[1::2])]
        self._part = ""
        self.row = self._rows[0] if row is None and len({*self._rows}) == 1 else row
        self.column = column
        super().__init__(self._worded())

    def _worded(self) -> str:
        rows = (f"row {row}{self._part}" for row in self._rows)
        return "".join(itertools.chain(*itertools.zip_longest(self._words, rows, fillvalue="")))


@public
class ModelError(OnnxTransformError):
    """The model cannot be found, read or loaded."""


@public
class SchemaError(OnnxTransformError):
    """The table's columns do not fit the model's inputs or outputs."""


@public
class CastError(OnnxTransformError, TypeError):
    """A value cannot become the type that a model input needs."""


@public
class ExecutionError(OnnxTransformError):
    """The model failed, or gave a result that does not line up with the rows."""


@public
class MemoryLimitError(OnnxTransformError):
    """The work cannot be done inside ``memory_limit``."""


@public
class OnnxTransformWarning(UserWarning):
    """The result may not be what was meant."""


def unreadable(message: str) -> ModelError:
    """The error for a failed read. The native reader raises it too."""
    return ModelError(
        message, "restore the model's files, or point to an intact copy with set_params(model=...)."
    )


def renumber(error: OnnxTransformError, first_row: int, part: str = "") -> None:
    """Make an error about a chunk name its rows in the whole table, or in the table's ``part``."""
    if error.row is not None:
        error.row += first_row
    error._rows = [row + first_row for row in error._rows]
    error._part = f" of {part}" if part else error._part
    error.args = (error._worded(),)


def moved_to(error: E, row: int) -> E:
    """A copy of an error about one row, for when that row has this number. It has no traceback."""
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


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if getattr(value, "ndim", 0) or value not in list(choices):
        raise OnnxTransformError(f"{name}={short(value)} is not valid.", suggestion(value, choices))
