"""The texts that converters of a vectorizer get wrong, made from its vocabulary."""

from collections.abc import Collection, Sequence

import numpy as np

_MOST_PLAIN_TEXTS, _ODD_TEXTS = 100, 80
_GAPS = [" ", " ", "  ", "\t", "\n", " \N{NO-BREAK SPACE}", "\x1f", ", ", "-", "_", "'", " x ", ""]
_MARKS = ["é", "\N{COMBINING ACUTE ACCENT}", "İ", "Σ", "Σ'Σ", "ß", "ﬁ", "²", "7", "語", "😀", "ǅ"]
_WHOLE_TEXTS = ["", " ", "a", "İstanbul", "ΟΔΟΣ", "Σ", "unseen words only"]


def hard_texts(terms: Sequence[str], stop_words: Collection[str]) -> list[str]:
    """Each term is in a plain text. The odd ones have repeats, stop words, accents and capitals."""
    random, stops = np.random.default_rng(0), sorted(stop_words) or ["the"]

    def one_of(choices: Sequence[str]) -> str:
        return choices[int(random.integers(len(choices)))]

    def odd_term() -> str:
        term = one_of(terms)
        with_stop_word = f" {one_of(stops)} ".join([*term.split(" "), ""])
        marked = term + one_of(_MARKS), one_of(_MARKS) + term, term.upper() + one_of(_MARKS)
        return one_of([term, f"{term} " * 3, term.upper(), term.title(), with_stop_word, *marked])

    count = min(len(terms), _MOST_PLAIN_TEXTS)
    plain = [" ".join(terms[start::count]) for start in range(count)]
    odd = [
        "".join(odd_term() + one_of(_GAPS) for _ in range(random.integers(1, 12)))
        for _ in range(_ODD_TEXTS)
    ]
    return [*_WHOLE_TEXTS, *odd, *plain]
