"""English texts of natural lengths, from the manual that ships with Python."""

import functools
import random
import re
from pydoc_data.topics import topics


@functools.cache
def _paragraphs() -> list[str]:
    found = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    return [each for each in dict.fromkeys(found) if _is_prose(each)]


def _is_prose(text: str) -> bool:
    letters = sum(each.isalpha() or each == " " for each in text)
    return len(text) > 80 and text[0].isupper() and text[-1] == "." and letters > 0.9 * len(text)


def paragraphs(count: int) -> list[str]:
    """Give distinct paragraphs of about 60 tokens. There are some 500."""
    return random.Random(0).sample(_paragraphs(), count)


def sentences(count: int) -> list[str]:
    """Give distinct sentences of about 25 tokens. There are some 1,000."""
    found = (each for text in _paragraphs() for each in re.split(r"(?<=[a-z]\.) (?=[A-Z])", text))
    return random.Random(0).sample([*dict.fromkeys(found)], count)
