"""Read from a token classifier's labels where entities begin and end."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._core.message import fix

# BIO, IOB1, IO, IOE, BIOES, BILOU, BMES and BMEWO all draw on these letters.
_BEGINS, _ENDS, _INSIDE = "BSUW", "ELSUW", "IM"
_LETTERS = {*_BEGINS, *_ENDS, *_INSIDE}
_FORMS = (
    re.compile(r"(?P<letter>[A-Za-z])(?:[-_](?P<kind>.+))?"),
    re.compile(r"(?:(?P<kind>.+)[-_])?(?P<letter>[A-Za-z])"),
)
_OUTSIDE = ("O", "o")
ASK_FOR_LOGITS = (
    "name the tensor with " + fix(outputs="logits") + " to get the scores of the tokens."
)


class Tag(NamedTuple):
    kind: str | None
    """The label without its letter, or None for a word outside any entity."""
    begins: bool = False
    ends: bool = False


def read_tags(labels: Sequence[str]) -> list[Tag]:
    """Labels that follow no scheme, such as parts of speech, are kinds as they stand."""
    names = [*map(str, labels)]
    inside = [name for name in names if name not in _OUTSIDE]
    parts = max((_parts(form, inside) for form in _FORMS), key=_count_known)
    known = {name: part for name, part in parts.items() if part[0] in _LETTERS}
    # A lone "E-MAIL" among plain labels is no tag, and neither is the "I" of a tagger's alphabet.
    has_scheme = len(known) == len(inside) or any(a in "BI" and kind for a, kind in known.values())
    if not has_scheme:
        parts = known = {}
    kinds = {kind for _, kind in known.values()}
    if any(kinds):
        known = {name: part for name, part in known.items() if part[1]}
    if strange := [
        n for n, (_, kind) in parts.items() if n not in known and kind and kind in kinds
    ]:
        raise ModelError(
            f"The labels {listing(strange)} in config.json belong to no tagging scheme that is "
            "known. Those are IO, IOB, IOE, BIOES, BILOU and BMES, with the letter first or last.",
            ASK_FOR_LOGITS,
        )
    return [_tag(name, known.get(name)) for name in names]


def _parts(form: re.Pattern[str], names: list[str]) -> dict[str, tuple[str, str]]:
    """Split each label that has this form into its letter and its kind."""
    matches = {name: form.fullmatch(name) for name in names}
    return {n: (m["letter"].upper(), m["kind"] or "") for n, m in matches.items() if m}


def _count_known(parts: dict[str, tuple[str, str]]) -> int:
    return sum(letter in _LETTERS for letter, _ in parts.values())


def _tag(name: str, part: tuple[str, str] | None) -> Tag:
    letter, kind = part or ("I", name)
    return Tag(None if kind in _OUTSIDE else kind, letter in _BEGINS, letter in _ENDS)
