"""The settings that decide which token comes next, and when a text ends."""

from typing import NamedTuple

MOST_TOKENS = 2**20
"""Memory is planned for all of ``max_tokens``, which the positions of T5, say, do not bound."""


class Rules(NamedTuple):
    """They mean what transformers' ``GenerationConfig`` means by them."""

    max_tokens: int
    """The most new tokens. An end token counts as one."""
    ends: tuple[int, ...] = ()

    temperature: float = 0
    """With 0, the most likely token is taken, and the rest of this group has no effect."""
    seed: int = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0

    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    encoder_no_repeat_ngram_size: int = 0
    bad_words: tuple[tuple[int, ...], ...] = ()
    min_length: int = 0
    """This counts the decoder's first tokens too."""
    min_new_tokens: int = 0
    forced_first: int | None = None
    """This follows a start of one token."""
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()
    forced_last: int | None = None
    """This takes the place of the last token that ``max_tokens`` allows."""

    def for_grammars(self) -> "Rules":
        """Leave out all that forbids or forces a token, since a grammar may allow no other."""
        sampling = self.temperature, self.seed, self.top_k, self.top_p, self.min_p
        return Rules(self.max_tokens, self.ends, *sampling, self.repetition_penalty)
