"""The errors that users see, and the pieces that their messages are made of."""

import difflib
import reprlib
from collections.abc import Collection, Hashable, Iterable
from typing import Any, TypeVar

from onnxtransform._core.message import InPython, Message, Row, Words, parts_of
from onnxtransform._core.public import public

E = TypeVar("E", bound="OnnxTransformError")
_SHORT = reprlib.Repr()
_SHORT.maxother = 64  # room for a timestamp


@public
class OnnxTransformError(ValueError):
    """Base class of all errors. The message says what went wrong, then how to fix it.

    ``row`` and ``column`` say where in the table, and are ``None`` where they do not apply.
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


class UnknownCategoryError(ExecutionError):
    """A one-hot encoder inside the model met a value that it has no column for."""


@public
class MemoryLimitError(OnnxTransformError):
    """The work cannot be done inside ``memory_limit``."""


@public
class OnnxTransformWarning(UserWarning):
    """The result may not be what was meant."""

    def __init__(self, message: Words) -> None:
        self.message = Message(message)
        super().__init__(str(message))


def unreadable(message: str) -> ModelError:
    """The error for a failed read. The native reader raises it too."""
    other_copy = InPython(", or point to an intact copy with set_params(model=...)")
    return ModelError(message, "restore the model's files" + other_copy + ".")


def renumber(error: OnnxTransformError, first_row: int, part: str = "") -> None:
    """Make an error about a chunk name its rows in the whole table, or in the table's ``part``."""
    if error.row is not None:
        error.row += first_row

    def moved(each: Words) -> Words:
        return Row(each.number + first_row, part or each.within) if isinstance(each, Row) else each

    error.cause = Message(*map(moved, parts_of(error.cause)))
    error.hint = Message(*map(moved, parts_of(error.hint)))
    error.args = (str(error.message),)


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
