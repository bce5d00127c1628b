"""Read the ``candidates`` parameter: the classes, and the words that stand for each."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import SchemaError, short
from onnxtransform._core.message import Parameter, Words, fix

CANDIDATES = Parameter("candidates")
_EXAMPLE = fix(candidates={"late": "The parcel came late.", "other": "This is something else."})
_FORMS = "pass a list of texts, or each class with its wording, as in " + _EXAMPLE + "."


class Asked(NamedTuple):
    """What the user asks of a model with candidates."""

    classes: tuple[Any, ...]
    wordings: tuple[str, ...] | None
    """This is None for a bare list."""
    as_logits: bool = False
    """Whether the result is logits, as a classifier takes them, or a label and probabilities."""
    own_classes: Sequence[Any] | None = None
    """The user's names for the classes of an NLI model."""

    def texts(self, before: str = "", after: str = "") -> tuple[str, ...]:
        """A class of a bare list goes between these words. A wording is taken as it is."""
        return self.wordings or tuple(before + name + after for name in self.classes)


def read_candidates(candidates: Any) -> Asked:
    def refusal(problem: str, hint: Words = _FORMS) -> SchemaError:
        return SchemaError(CANDIDATES + f"={short(candidates)} {problem}.", hint)

    if isinstance(candidates, str | bytes) or not isinstance(candidates, Collection):
        raise refusal("is not a list or a dict")
    is_bare = not isinstance(candidates, Mapping)
    classes = [each.item() if isinstance(each, np.generic) else each for each in candidates]
    texts = classes if is_bare else [*candidates.values()]  # type: ignore[attr-defined]
    for text in texts:
        if not isinstance(text, str) or not text.strip() or not _is_unicode(text):
            raise refusal(f"has {short(text)} where a text should be")
    if not any(all(isinstance(each, kind) for each in classes) for kind in (str, int | float)):
        raise refusal("has classes that are neither all strings nor all numbers")
    if len(classes) < 2:
        raise refusal("leaves nothing to choose", "pass at least two, such as one for 'other'.")
    text, count = Counter(texts).most_common(1)[0]
    if count > 1:
        raise refusal(f"has {short(text)} more than once", "give each class words of its own.")
    return Asked(tuple(classes), None if is_bare else tuple(map(str, texts)))


def too_long(name: Any, most: int | None) -> SchemaError:
    return SchemaError(
        f"The wording of the candidate {short(name)} does not fit into the model's {most} tokens.",
        "shorten it in " + CANDIDATES + ". A wording is never truncated.",
    )


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
