"""Write a description in llguidance's Lark syntax.

A record is spelled as ``json.dumps`` spells it: on one line, with its fields in order, and with one
space after each colon and comma. So the model has no whitespace to choose, or to repeat for ever.
"""

import json
import math
from typing import Any

from onnxtransform._core.extras import import_extra
from onnxtransform._tasks.generation.fields import ranges
from onnxtransform._tasks.generation.fields.description import (
    Description,
    choices_of,
    is_nullable,
    kind_of,
    parts_of,
    refusal,
)

_OPTIONS = {"whitespace_flexible": False, "json_allow_general_unicode_escapes": True}
# llguidance's own number admits 1e999, and its date the 29th of February in any year.
_FRACTION = r"(\.[0-9]{1,30})?"
_FLOAT = (
    rf"/-?((0|[1-9][0-9]{{0,29}}){_FRACTION}([eE](-[0-9]{{1,3}}|\+?[0-9]{{1,2}}))?"
    rf"|[1-9]{_FRACTION}[eE]\+?([12][0-9][0-9]|30[0-7]))/"
)
_DATE = (
    r'/"([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)'
    r"|(0[13578]|1[02])-31)"
    r'|([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)"/'
)


def library() -> Any:
    return import_extra("llguidance", "generate")


def limits() -> Any:
    return library().LLParserLimits(verbose_errors=False)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def grammar_of(description: Description) -> str:
    rules = _Rules()
    start = rules.name(description)
    return "\n".join([f"start: {start}", *(f"{n}: {body}" for body, n in rules.names.items())])


def check_grammar(description: Description) -> None:
    """Name the innermost field that llguidance cannot compile, or that no value would fit."""
    for path, part in parts_of(description):
        if ranges.is_bounded(part) and not _has_numbers(part):
            hint = "widen its bounds. An integer must fit int64, and a bounded float is below 1e18."
            raise refusal(path, "has bounds that no value lies within.", hint)
    if _fault(description):
        for path, part in reversed(list(parts_of(description))):
            if fault := _fault(part):
                hint = "simplify it. A pattern cannot look ahead or behind, or refer back."
                raise refusal(path, f"cannot be enforced: {fault}", hint)


def _has_numbers(part: Description) -> bool:
    if kind_of(part) == "number":
        return float.__le__(*ranges.float_range(part))
    least, most = ranges.integer_range(part)
    return bool(most - most % part.get("multipleOf", 1) >= least)


def _fault(part: Description) -> str:
    check = library().LLMatcher.validate_grammar_with_warnings
    _, messages = check(grammar_of(part), limits=limits())
    lines = (line for line in "\n".join(messages).splitlines() if " | " not in line)
    return " ".join(" ".join(lines).split())[:300]


class _Rules:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        """The name of each rule's body. Equal parts share a rule."""

    def name(self, part: Description) -> str:
        name = self._value(part)
        return self._add(f'{name} | "null"') if is_nullable(part) else name

    def _add(self, body: str, prefix: str = "rule") -> str:
        return self.names.setdefault(body, f"{prefix}_{len(self.names)}")

    def _terminal(self, body: str) -> str:
        return self._add(body, "TERMINAL")

    def _value(self, part: Description) -> str:
        kind = kind_of(part)
        if choices := choices_of(part) or [True, False] * (kind == "boolean"):
            return self._terminal(" | ".join(as_json(as_json(each)) for each in choices))
        if kind == "object":
            pieces = [
                f"{as_json((', ' if number else '{') + as_json(name) + ': ')} {self.name(field)}"
                for number, (name, field) in enumerate(part["properties"].items())
            ]
            return self._add(f'{" ".join(pieces)} "}}"')
        if kind == "array":
            return self._add(f'"[" {self._items(part)} "]"')
        if "format" in part:
            return self._terminal(_DATE)
        if kind == "number" and not ranges.is_bounded(part):
            return self._terminal(_FLOAT)
        return self._add(f"%json {json.dumps({**_leaf(part), 'x-guidance': _OPTIONS})}")

    def _items(self, part: Description) -> str:
        least, most = part.get("minItems", 0), part.get("maxItems")
        if most == 0:
            return ""
        item = self.name(part["items"])
        count = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
        items = item if most == 1 else f'{item} (", " {item}){count}'
        return items if least else f"({items})?"


def _leaf(part: Description) -> dict[str, Any]:
    """Give the JSON Schema of a string or a number, which llguidance compiles itself."""
    kind = kind_of(part)
    leaf = {key: value for key, value in part.items() if key != "description"} | {"type": kind}
    if kind == "string":
        return leaf
    if kind == "integer":
        least, most = ranges.integer_range(part)
        step = {"multipleOf": part["multipleOf"]} if "multipleOf" in part else {}
        return {"type": kind, "minimum": least, "maximum": most, **step}
    # An exclusive bound is kept as it is: the double next to 0 has over 300 decimal places.
    low, high = ranges.float_range(part)
    below, above = math.nextafter(low, -math.inf), math.nextafter(high, math.inf)
    is_open = part.get("exclusiveMinimum") == below, part.get("exclusiveMaximum") == above
    return {
        "type": kind,
        **({"exclusiveMinimum": below} if is_open[0] else {"minimum": low}),
        **({"exclusiveMaximum": above} if is_open[1] else {"maximum": high}),
    }
