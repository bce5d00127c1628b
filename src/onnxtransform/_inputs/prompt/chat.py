"""Find the model's chat template, and the text that it puts around the user's last turn.

The template runs in ``fit`` alone, with stand-ins for the cells. So it never sees a row.
"""

import contextlib
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._core.message import InPython, Message, Words, option
from onnxtransform._inputs.prompt.costs import Refused
from onnxtransform._inputs.prompt.template import filled
from onnxtransform._inputs.text.configuration.settings import CONFIG
from onnxtransform._source import configs
from onnxtransform._source.places import Places

FILE = "chat_template.jinja"
WITHOUT_CHAT = Message(
    "pass " + option(chat=False), ", and write the model's format into the prompt yourself."
)
_MOST_FILE_BYTES = 2**20
_STAND_IN = "Cell7c1e"
_SPACES = " \n\t "
_HARD_CELL = f"A b  c\n\nd\r\ne\tf {string.punctuation} \u00c9\u6771\U0001f642 " * 8 + "z"

Turn = tuple[str, str]
"""A role, and what it says."""


def read_chat_template(places: Places) -> dict[str, Any]:
    """Give the file's name and what it holds. As in transformers, the template's own file wins."""
    if path := places.with_files([FILE]).find(FILE):
        try:
            with path.open(encoding="utf-8-sig") as file:
                return {"file": FILE, "template": file.read(_MOST_FILE_BYTES)}
        except (OSError, ValueError) as error:
            cause = f"{str(path)!r} cannot be read as text in UTF-8: {error}"
            raise ModelError(cause, "restore that file.") from None
    return {"file": CONFIG, "template": places.read(CONFIG).get("chat_template")}


def default_template(reading: Mapping[str, Any]) -> str | None:
    """A model may have several templates, by name."""
    given = reading["template"]
    if isinstance(given, list) and all(isinstance(each, dict) for each in given):
        given = {str(each.get("name")): each.get("template") for each in given}
    if isinstance(given, dict) and given:
        if "default" not in given:
            cause = f"The model has the chat templates {listing(given)}, but none named 'default'."
            raise ModelError(cause, WITHOUT_CHAT)
        given = given["default"]
    if reading["file"] == FILE and not given.strip():
        raise ModelError(f"The model's {FILE} is empty.", "restore that file, or " + WITHOUT_CHAT)
    if given and not isinstance(given, str):
        raise configs.unsupported("chat_template", given, CONFIG, WITHOUT_CHAT)
    return given or None


class Surroundings(NamedTuple):
    before: str
    after: str = ""
    strips: tuple[bool, bool] = False, False
    """Whether the last turn loses the white space at its start, and at its end."""
    blank: str | None = None
    """The whole text if that turn is empty, where that is more than leaving it out."""


def stripped(text: str, strips: Sequence[bool]) -> tuple[str, int]:
    """Give what is left, and where that starts."""
    rest = text.lstrip() if strips[0] else text
    return rest.rstrip() if strips[1] else rest, len(text) - len(rest)


class Chat:
    def __init__(self, source: str, file: str, tokens: Mapping[str, str]) -> None:
        """``tokens`` are the special tokens that the template may name, such as ``bos_token``."""
        from onnxtransform._inputs.prompt.sandbox import ChatTemplate

        self._file, self._tokens = file, tokens
        try:
            self._template = ChatTemplate(source)
        except Exception as error:
            raise self._failure(error, WITHOUT_CHAT) from None

    def around(self, earlier: Sequence[Turn], texts: Sequence[str]) -> Surroundings:
        """The last turn has a cell between each two of the ``texts``."""

        def render(last: str) -> str:
            return self._render([*earlier, ("user", last)])

        def with_cells(cell: str) -> str:
            return filled(texts, [cell] * (len(texts) - 1))[0]

        self._check_turns([role for role, _ in earlier])
        core = with_cells(_STAND_IN).strip()
        before, *after = render(core).split(core)
        turns = [_SPACES + core + _SPACES, with_cells(_HARD_CELL)]
        rendered = [*map(render, turns)] if len(after) == 1 else []
        for strips in ((False, False), (True, True), (False, True), (True, False)):
            if rendered == [before + stripped(each, strips)[0] + "".join(after) for each in turns]:
                may_be_blank = not "".join(texts).strip()
                return Surroundings(before, after[0], strips, self._blank(earlier, may_be_blank))
        raise self._failure(Refused("rewrites, repeats or drops what the user says"), WITHOUT_CHAT)

    def answer_start(self, earlier: Sequence[Turn]) -> str:
        """Give any white space that the template puts before an answer, once there is one."""
        asked = [*earlier, ("user", "a")]
        try:
            prompt, whole = self._render(asked), self._render([*asked, ("assistant", _STAND_IN)])
        except ModelError:
            return ""
        between = whole.partition(_STAND_IN)[0].removeprefix(prompt)
        return between if between.isspace() else ""

    def samples(self) -> list[str]:
        """Write chats with each role. A template may join its control tokens from pieces."""
        turns, found = [(role, "a") for role in ("system", "user", "assistant", "user")], []
        for own in (turns, turns[1:], turns[3:]):
            with contextlib.suppress(ModelError):
                found.append(self._render(own))
        return found

    def _blank(self, earlier: Sequence[Turn], is_needed: bool) -> str | None:
        try:
            return self._render([*earlier, ("user", "")]) if is_needed else None
        except ModelError:
            return None

    def _check_turns(self, roles: Sequence[str]) -> None:
        turns = [(role, f"{_STAND_IN}n{place}n") for place, role in enumerate([*roles, "user"])]
        text = self._render(turns)
        for role, said in turns[:-1]:
            if said not in text:
                what = "the system's text" if role == "system" else "the examples"
                raise self._failure(Refused(f"leaves out {what}"), _hint(turns))

    def _render(self, turns: Sequence[Turn]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        own = {
            "messages": messages,
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
        }
        try:
            return self._template.render(**{**self._tokens, **own})
        except Exception as error:
            raise self._failure(error, _hint(turns)) from None

    def _failure(self, error: Exception, hint: Words) -> ModelError:
        what = str(error) if isinstance(error, Refused) else f"fails with {str(error)[:200]!r}"
        return ModelError(f"The model's chat template in {self._file} {what}.", hint)


def _hint(turns: Sequence[Turn]) -> Words:
    if len(turns) == 1:
        return WITHOUT_CHAT
    given = InPython("system or the examples", on_command_line="--system")
    return "move the text of " + given + " into the prompt itself. Or " + WITHOUT_CHAT
