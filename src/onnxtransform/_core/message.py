"""A message is data until it is shown: text, rows, and fixes as a parameter and a value.

Join the parts with ``+``, as in ``"pass " + fix(batch_size=1) + "."``. ``str`` words a message
for Python. The command line words the same message with flags.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from onnxtransform._platform.console import shell_quoted


class Message:
    def __init__(self, *parts: "Words") -> None:
        self._parts = tuple(part for each in parts for part in parts_of(each))

    def __add__(self, other: "Words") -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def __bool__(self) -> bool:
        return bool(parts_of(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and parts_of(self) == parts_of(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return "".join(map(str, self._parts))

    def __format__(self, _: str) -> NoReturn:
        raise TypeError("Join a message with +, since an f-string would lose its data.")


Words = str | Message


def parts_of(words: Words) -> tuple[Words, ...]:
    if type(words) is Message:
        return words._parts
    return (words,) if isinstance(words, Message) or words else ()


def joined(separator: str, items: Iterable[Words]) -> Message:
    return Message(*[part for item in items for part in (separator, item)][1:])


@dataclass(frozen=True)
class Row(Message):
    """The code that finds a fault sees one chunk of the table, so this is renumbered later."""

    number: int
    within: str = ""
    """If it is given, the number counts the rows of this part of the table, such as a partition."""

    def __str__(self) -> str:
        return f"row {self.number}" + f" of {self.within}" * bool(self.within)


@dataclass(frozen=True)
class Blank:
    """This stands in a value for what users fill in. Without a name for it, use ``...``."""

    name: str


COLUMN, COLUMNS, TENSOR = Blank("column"), Blank("columns"), Blank("tensor")


@dataclass(frozen=True)
class Fix(Message):
    """A parameter of the estimators, with a value for it."""

    parameter: str
    value: Any

    def __str__(self) -> str:
        return f"{self.parameter}={in_python(self.value)}"


@dataclass(frozen=True)
class Parameter(Message):
    """A parameter of the estimators is only named."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class SpecCall(Message):
    """A call of a source class or of ``Output``. It may stand alone, or inside a fix."""

    name: str
    first: Any
    options: Mapping[str, Any]

    def __str__(self) -> str:
        options = (f"{key}={in_python(value)}" for key, value in self.options.items())
        return f"{self.name}({', '.join([in_python(self.first), *options])})"


@dataclass(frozen=True)
class Option(Message):
    """An option of the source or the ``Output`` that the message is about, with a value for it."""

    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name}={in_python(self.value)}"


@dataclass(frozen=True)
class InPython(Message):
    """These words apply only to a Python program. The command line says something else."""

    words: Words
    on_command_line: Words = ""

    def __str__(self) -> str:
        return str(self.words)


def row_named(row: int) -> Message:
    return Row(int(row))


def fix(**one: Any) -> Message:
    ((parameter, value),) = one.items()
    return Fix(parameter, value)


def option(**one: Any) -> Message:
    ((name, value),) = one.items()
    return Option(name, value)


def spec_call(name: str, first: Any = ..., /, **options: Any) -> Message:
    return SpecCall(name, first, options)


def command(*arguments: str) -> str:
    """Write a command that can be pasted into this system's shell."""
    return " ".join(map(shell_quoted, arguments))


def in_python(value: Any) -> str:
    match value:
        case Blank(name):
            return name
        case Message():
            return str(value)
        case list():
            return f"[{', '.join(map(in_python, value))}]"
        case dict():
            return f"{{{', '.join(f'{in_python(k)}: {in_python(v)}' for k, v in value.items())}}}"
    return "..." if value is ... else repr(value)
