"""Write out all of a prompt but its cells: the system's text, the examples and the chat."""

import itertools
import json
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtransform._cells.cells import Refusal
from onnxtransform._core.errors import SchemaError, check_choice, short
from onnxtransform._inputs.prompt.chat import Chat, Surroundings, Turn
from onnxtransform._inputs.prompt.encoder import CellGuard, HoldsControl, no_room
from onnxtransform._inputs.prompt.spec import Instructed, Prompt
from onnxtransform._inputs.prompt.template import filled
from onnxtransform._inputs.prompt.wording import word
from onnxtransform._inputs.text.controls import split_at

_BREAK = "\ud800"
"""This marks a break on its way through the chat template. No text in UTF-8 has it."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_BARRED = re.compile(r"<[|\uff5c].*[|\uff5c]>|<[|\uff5c]\w+>|<\w+[|\uff5c]>")
_SIGN = re.compile(r"[^\w\s\u2581]")
_PARAGRAPH = "\n\n"


def check_options(spec: Prompt) -> None:
    check_choice("overflow", spec.overflow, ("error", "truncate"))
    if not isinstance(spec.chat, bool | np.bool_):
        check_choice("chat", spec.chat, ("auto", True, False))
    for name, text in (("template", spec.template), ("system", spec.system)):
        is_text = isinstance(text, str) and not _SURROGATE.search(text)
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
    if preface := spec.preface if isinstance(spec, Instructed) else "":
        if turns:
            turns[0] = "user", preface + _PARAGRAPH + turns[0][1]
        else:
            texts = [preface + _PARAGRAPH + texts[0], *texts[1:]]
    if chat:
        system = [] if spec.system is None else [("system", spec.system)]
        around = chat.around([*system, *turns], texts)
        answer_start = chat.answer_start([*system, *turns])
    else:
        answer_start = " " * (not texts[-1][-1:].isspace())
        pairs = zip(turns[::2], turns[1::2], strict=True)
        examples = [a + answer_start + b for (_, a), (_, b) in pairs]
        around = Surroundings(_PARAGRAPH.join([*filter(None, [spec.system]), *examples, ""]))
    *broken, _ = parts = around.before.split(_BREAK)
    return {
        **around._asdict(),
        "before": "".join(parts),
        "after": around.after.replace(_BREAK, ""),
        "blank": None if broken else around.blank,
        "breaks": [*itertools.accumulate(map(len, broken))],
        "texts": texts,
        "answer_start": answer_start,
        "chat": chat is not None,
    }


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
            for role, (text, spans), allowed in (
                ("user", filled(texts, cells), own),
                ("assistant", filled(["", ""], [answer]), own - own),
            ):
                yield role, _BREAK.join(split_at(text, guard.guarded(text, spans, allowed)[1]))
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
