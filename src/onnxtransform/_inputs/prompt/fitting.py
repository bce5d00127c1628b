"""Write out all of a prompt but its cells: the system's text, the examples and the chat."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtransform._cells.cells import Refusal
from onnxtransform._cells.strings import are_unicode
from onnxtransform._core.errors import SchemaError, check_choice, short
from onnxtransform._inputs.prompt.chat import Chat, Surroundings, Turn
from onnxtransform._inputs.prompt.encoder import CellGuard, HoldsControl, no_room
from onnxtransform._inputs.prompt.spec import Instructed, Prompt
from onnxtransform._inputs.prompt.template import filled
from onnxtransform._inputs.prompt.wording import word
from onnxtransform._inputs.text.controls import Span, split_at

_BREAK = "\ud800"
"""This marks a break on its way through the chat template. No text in UTF-8 has it."""
_BARRED = re.compile(r"<[|\uff5c].*[|\uff5c]>|<[|\uff5c]\w+>|<\w+[|\uff5c]>")
_SIGN = re.compile(r"[^\w\s\u2581]")
_PARAGRAPH = "\n\n"


def check_options(spec: Prompt) -> None:
    check_choice("overflow", spec.overflow, ("error", "truncate"))
    if not isinstance(spec.chat, bool | np.bool_):
        check_choice("chat", spec.chat, ("auto", True, False))
    for name, text in (("template", spec.template), ("system", spec.system)):
        is_text = isinstance(text, str) and are_unicode([text])
        if not is_text and (name == "template" or text is not None):
            raise SchemaError(f"{spec!r} is not valid.", f"pass UTF-8 text for {name}.")
    if not isinstance(spec.examples, list | tuple) or not all(
        isinstance(each, list | tuple) and len(each) == 2 for each in spec.examples
    ):
        raise SchemaError(
            f"examples={short(spec.examples)} is not valid.",
            "pass a list of pairs of a row and its answer, as in [({'review': 'Great'}, 'yes')].",
        )


def control_tokens(added: Sequence[Mapping[str, Any]], listed: Any, written: str) -> list[str]:
    """Choose the added tokens that give a chat its structure. The others are words or spaces.

    The model's configuration may have them ``listed``, and the templates have ``written`` some.
    """
    return [
        text
        for text, is_special in ((each["content"], each.get("special")) for each in added)
        if is_special
        or (isinstance(listed, list) and text in listed)
        or _BARRED.fullmatch(text)
        or (len(text) > 1 and _SIGN.search(text) and text in written)
    ]


def frame_of(
    spec: Prompt, texts: list[str], named: list[Hashable], guard: CellGuard, chat: Chat | None
) -> dict[str, Any]:
    """Each of the ``named`` columns stands between two of the ``texts``."""
    turns = [*_example_turns(spec, texts, named, guard)]
    preface = _preface(spec, guard)
    if turns:
        turns[0], preface = ("user", preface + turns[0][1]), ""
    texts = [preface.replace(_BREAK, "") + texts[0], *texts[1:]]
    if chat:
        system = [] if spec.system is None else [("system", spec.system)]
        around = chat.around([*system, *turns], texts)
        answer_start = chat.answer_start([*system, *turns])
    else:
        answer_start = " " * (not texts[-1][-1:].isspace())
        pairs = zip(turns[::2], turns[1::2], strict=True)
        examples = [a + answer_start + b for (_, a), (_, b) in pairs]
        around = Surroundings(_PARAGRAPH.join([*filter(None, [spec.system]), *examples, ""]))
    *broken, _ = (around.before + preface).split(_BREAK)
    return {
        **around._asdict(),
        "before": around.before.replace(_BREAK, ""),
        "after": around.after.replace(_BREAK, ""),
        "blank": None if broken else around.blank,
        "breaks": [*itertools.accumulate(map(len, broken))],
        "texts": texts,
        "answer_start": answer_start,
        "chat": chat is not None,
    }


def _preface(spec: Prompt, guard: CellGuard) -> str:
    """It stays text, since a schema's choices often come from a column."""
    if not isinstance(spec, Instructed):
        return ""
    text = spec.preface.lstrip()  # as a chat template might, which would move the breaks
    try:
        return _as_text(*filled(["", _PARAGRAPH], [text]), Counter(), guard)
    except HoldsControl:
        raise SchemaError(
            "The schema has a text that the model's tokenizer can read only as a control token.",
            "remove that token from its names, choices and descriptions.",
        ) from None


def _as_text(text: str, cells: Sequence[Span], allowed: Counter[int], guard: CellGuard) -> str:
    """Mark a break inside each control token that the cells spell."""
    return _BREAK.join(split_at(text, guard.guarded(text, cells, allowed)[1]))


def _example_turns(
    spec: Prompt, texts: list[str], named: list[Hashable], guard: CellGuard
) -> Iterator[Turn]:
    """An example's cells and its answer stay text, like any row's."""
    written = spec.written if isinstance(spec, Instructed) else _answer
    own = guard.controls_in(np.concatenate([guard.ids(text, (), no_room) for text in texts]))
    for number, (row, answer) in enumerate(spec.examples):
        try:
            cells = [word(_cell(row, name, named, number)) for name in named]
            answer = word(written(answer))
            yield "user", _as_text(*filled(texts, cells), own, guard)
            yield "assistant", _as_text(*filled(["", ""], [answer]), Counter(), guard)
        except (Refusal, HoldsControl) as error:
            found = error.found if isinstance(error, Refusal) else "a control token"
            raise SchemaError(
                f"Example {number} of the prompt has {found}, which cannot be written as text.",
                "give it text, a number, a boolean or a date there.",
            ) from None


def _cell(row: Any, name: Hashable, named: list[Hashable], number: int) -> Any:
    """A prompt of one column also takes the bare cell for a row."""
    if not hasattr(row, "keys") and len({*named}) == 1:
        return row
    if hasattr(row, "keys") and name in row.keys():  # noqa: SIM118 (a row need not be a dict)
        return row[name]
    raise SchemaError(
        f"Example {number} of the prompt has no cell for column {name!r}.",
        "give each example's row as a dict, with all the columns that the template names.",
        column=name,
    )


def _answer(answer: Any) -> Any:
    if isinstance(answer, dict | list):
        return json.dumps(answer, ensure_ascii=False, default=word)
    return answer
