"""Count the work of a chat template, in units of about a byte that it reads or makes.

An operation's operands are charged before it runs. Most make no more than a few times as much. For
the others, the tables here give a further charge, which bounds their result and their time.
"""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

OBJECT = 32
"""The charge for a step, and for an object beside its characters."""
_WIDE_CHARACTER, _INTEGER_BITS = 4, 64
_COMPARED_AT_ONCE = 32
_PLAIN_FIELD, _PLAIN_PERCENT = re.compile(r"\{\{|\}\}|\{\w*\}"), re.compile(r"%[%sdr]")


class Refused(Exception):
    """The message continues "The model's chat template ..."."""


class Meter:
    def __init__(self, allowance: float, members: Callable[[Any], Iterable[Any]]) -> None:
        """``members`` gives the values that an object of the template engine holds."""
        self.allowance, self.spent, self._members = allowance, 0, members

    def spend(self, units: int) -> None:
        self.spent += units
        if self.spent > self.allowance:
            raise Refused("takes far more time or memory than any chat needs")

    def weigh(self, value: Any) -> int:
        """Charge a value with all that it holds, and what it holds several times each time."""
        before, waiting = self.spent, [value]
        self.spend(OBJECT)
        while waiting:
            value = waiting.pop()
            if isinstance(value, str):
                self.spend(len(value) * (1 if value.isascii() else _WIDE_CHARACTER))
            elif isinstance(value, int):
                if value.bit_length() > _INTEGER_BITS:
                    raise Refused(f"computes a number of more than {_INTEGER_BITS} bits")
            elif isinstance(value, range):
                self.spend(OBJECT * len(value))
            else:
                if isinstance(value, dict):
                    inner = [*value, *value.values()]
                else:
                    inner = [*(value if isinstance(value, list | tuple) else self._members(value))]
                self.spend(OBJECT * len(inner))
                waiting += inner
        return self.spent - before


Cost = Callable[[Any, int, list[Any], int], int]
"""It gets the subject of an operation and its weight, and the other operands and theirs."""


def _none(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    return 0


def _iterates(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    """It may make an object of each character, and read the other operands for each item."""
    return len(subject) * (OBJECT + rest) if hasattr(subject, "__len__") else 0


def _searches(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    return weight * sum(len(each) for each in others if isinstance(each, str)) // _COMPARED_AT_ONCE


def _splits(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    marks = [each for each in others if isinstance(each, str)]
    parts = subject.count(marks[0]) if marks else len(subject) // 2
    return OBJECT * parts + _searches(subject, weight, others, rest)


def _replaces(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    """The operands may come by name, in any order."""
    text, pairs = str(subject), itertools.permutations(map(str, others[:3]), 2)
    return _WIDE_CHARACTER * sum(text.count(old) * len(new) for old, new in pairs)


def _joins(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    return sum(len(each) for each in others if hasattr(each, "__len__")) * weight


def _widest(others: list[Any], rest: int) -> int:
    return rest + sum(abs(each) for each in others if isinstance(each, int))


def _indents(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    return (len(str(subject).splitlines()) + 2) * _widest(others, rest)


def _dumps(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    """No more objects can be nested than there are."""
    objects = weight // OBJECT
    return objects * objects * _widest(others, rest) if others else 0


def _formats(plain: re.Pattern[str], sign: str) -> Cost:
    def cost(subject: Any, weight: int, others: list[Any], rest: int) -> int:
        if sign in plain.sub("", text := str(subject)):
            raise Refused("formats a text with a width, a precision or an attribute")
        return text.count(sign) * rest

    return cost


def _multiplies(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    for count, repeated, each in ((others[0], subject, weight), (subject, others[0], rest)):
        if isinstance(count, int) and isinstance(repeated, str | list | tuple):
            return max(count, 0) * each
    return 0


def _raises(subject: Any, weight: int, others: list[Any], rest: int) -> int:
    if isinstance(others[0], int) and others[0] > _INTEGER_BITS:
        raise Refused(f"computes a number of more than {_INTEGER_BITS} bits")
    return 0


def _each(cost: Cost, names: str) -> dict[str, Cost]:
    return dict.fromkeys(names.split(), cost)


_PERCENT = _formats(_PLAIN_PERCENT, "%")
OPERATORS: dict[str, Cost] = {
    "*": _multiplies,
    "**": _raises,
    "%": lambda subject, *more: _PERCENT(subject, *more) if isinstance(subject, str) else 0,
}
FILTERS: dict[str, Cost] = {
    **_each(_none, "abs capitalize d default e escape first float int items last lower safe"),
    **_each(_none, "string upper"),
    **_each(_iterates, "dictsort join list map max min reject rejectattr reverse select"),
    **_each(_iterates, "selectattr sort title unique wordcount"),
    "trim": _searches,
    "replace": _replaces,
    "indent": _indents,
    "tojson": _dumps,
    "format": _PERCENT,
}
METHODS: dict[type, dict[str, Cost]] = {
    str: {
        **_each(_none, "capitalize casefold endswith lower removeprefix removesuffix startswith"),
        **_each(_none, "isalnum isalpha isdigit islower isnumeric isspace isupper title upper"),
        **_each(_searches, "count find index lstrip partition rfind rindex rpartition rstrip"),
        **_each(_splits, "rsplit split"),
        "strip": _searches,
        "splitlines": _iterates,
        "replace": _replaces,
        "join": _joins,
        "format": _formats(_PLAIN_FIELD, "{"),
    },
    dict: _each(_none, "copy get items keys values"),
    list: _each(_none, "copy count index"),
    tuple: _each(_none, "count index"),
}
FREE: Cost = _none
