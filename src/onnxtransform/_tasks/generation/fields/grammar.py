"""Write a description in llguidance's Lark syntax.

A record is spelled as ``json.dumps`` spells it: on one line, with its fields in order, and with one
space after each colon and comma. So the model has no whitespace to choose, or to repeat for ever.
"""

import json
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
from onnxtransform._tasks.generation.fields.patterns import narrowed

_OPTIONS = {"whitespace_flexible": False, "json_allow_general_unicode_escapes": True}
# llguidance's own date admits the 29th of February in any year.
_DATE = (
    r'/"([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)'
    r"|(0[13578]|1[02])-31)"
    r'|([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)"/'
)


def library() -> Any:
    return import_extra("llguidance", "generate")


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def grammar_of(description: Description) -> str:
    rules = _Rules()
    start = rules.name(description)
    return "\n".join([f"start: {start}", *(f"{n}: {body}" for body, n in rules.names.items())])


def check_grammar(description: Description) -> None:
    """Name the innermost field that llguidance cannot compile, or that no value would fit."""
    for path, part in parts_of(description):
        if ranges.is_bounded(part) and not ranges.has_numbers(part):
            hint = "widen its bounds. An integer must fit int64, and a bounded float 30 digits."
            raise refusal(path, "has bounds that no value lies within.", hint)
    if _fault(description):
        for path, part in reversed(list(parts_of(description))):
            if fault := _fault(part):
                hint = "simplify it. A pattern cannot look ahead or behind, or refer back."
                raise refusal(path, f"cannot be enforced: {fault}", hint)


def _fault(part: Description) -> str:
    check = library().LLMatcher.validate_grammar_with_warnings
    _, messages = check(grammar_of(part))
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
            return self._terminal(" | ".join(json.dumps(as_json(each)) for each in choices))
        if kind == "object":
            pieces = [
                f"{json.dumps((', ' if number else '{') + as_json(name) + ': ')} {self.name(field)}"
                for number, (name, field) in enumerate(part["properties"].items())
            ]
            return self._add(f'{" ".join(pieces)} "}}"')
        if kind == "array":
            return self._add(f'"[" {self._items(part)} "]"')
        if "format" in part:
            return self._terminal(_DATE)
        if kind == "number":
            return self._terminal(ranges.float_terminal(part))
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
    """Give the JSON Schema of a string or an integer, which llguidance compiles itself."""
    kind = kind_of(part)
    leaf = {key: value for key, value in part.items() if key != "description"} | {"type": kind}
    if kind == "string":
        return leaf | ({"pattern": narrowed(part["pattern"])} if "pattern" in part else {})
    least, most = ranges.integer_range(part)
    step = {"multipleOf": part["multipleOf"]} if "multipleOf" in part else {}
    return {"type": kind, "minimum": least, "maximum": most, **step}
