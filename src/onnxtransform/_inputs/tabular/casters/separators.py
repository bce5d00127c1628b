"""Find the name under which a DictVectorizer keeps a text. Its separator is not in the graph."""

from collections.abc import Iterable

from onnxtransform._cells import cells as c
from onnxtransform._core.errors import short


class TextNames:
    def __init__(self, vocabulary: Iterable[str]) -> None:
        self._vocabulary = list(vocabulary)
        self._endings: dict[str, list[str]] = {}

    def other_endings(self, key: str) -> list[str]:
        """List what follows the key in the vocabulary, unless the separator is the default."""
        if key not in self._endings:
            endings = [name[len(key) :] for name in self._vocabulary if name.startswith(key)]
            default = any(each.startswith("=") for each in endings)
            self._endings[key] = [] if default else [*filter(None, endings)]
        return self._endings[key]

    @staticmethod
    def _is_shared(separator: str, endings: list[str]) -> bool:
        """A space may also go on with the name of another key, so it does not mark the texts."""
        mark = separator[: len(separator) - len(separator.lstrip()) + 1]
        return all(each.startswith(separator) for each in endings if each.startswith(mark))

    def name(self, key: str, text: str) -> str:
        """Give the text's name in the vocabulary. A separator in doubt raises Refusal."""
        endings = self.other_endings(key)
        found = [each[: len(each) - len(text)] for each in endings if each.endswith(text)]
        # A separator stands before each of the key's texts, and not just before one.
        shared = {each for each in found if self._is_shared(each, endings)}
        found = sorted(shared, key=len)
        plain = [each for each in found if each and not any(map(str.isalnum, each))]
        if plain or not found:
            return key + [*plain, "="][0] + text
        name = key + found[0] + text
        raise c.Refusal(
            0,
            f"{short(text)} under {key!r}",
            f"in whose vocabulary that may or may not be {short(name)}",
            f"write it as the vocabulary does, as in {{{name!r}: 1}}.",
        )
