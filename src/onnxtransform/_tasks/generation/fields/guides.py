"""Steer each row's tokens through the grammar of its record."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._core.types import Array
from onnxtransform._inputs.text.vocabulary import Vocabulary
from onnxtransform._tasks.generation.fields import memory
from onnxtransform._tasks.generation.fields.description import (
    Description,
    choices_of,
    is_nullable,
    kind_of,
    parts_of,
    refusal,
)
from onnxtransform._tasks.generation.fields.grammar import as_json, grammar_of, library
from onnxtransform._tasks.generation.fields.trie import Trie
from onnxtransform._tasks.generation.guide import Guide

SIMPLIFY = "simplify the schema's patterns, and keep them to characters that the model can write."
_FEW_TOKENS = 512
_NO_SCHEMA = "use another model, or Generate() without a schema."
_CHARACTERS = {
    "object": '{}":, ',
    "array": "[], ",
    "string": '"',
    "boolean": "truefals",
    "integer": "-0123456789",
    "number": "-.0123456789",
}


class Guides:
    """What all rows share. Threads may share it too."""

    _forces: ClassVar[bool] = True
    """The benchmark turns this off, and each forced token then takes a pass of its own."""

    def __init__(
        self,
        description: Description,
        vocabulary: Vocabulary,
        size: int,
        ends: Collection[int],
        max_tokens: int,
    ) -> None:
        """``size`` is the number of logits for each token."""
        self._trie = Trie(vocabulary, size, ends, memory.slices(description))
        _check_characters(description, self._trie)
        limits = library().LLParserLimits(
            max_lexer_states=memory.most_states(description, max_tokens),
            step_lexer_fuel=memory.most_fuel(description),
            verbose_errors=False,
        )
        grammar, tokenizer = grammar_of(description), self._trie.tokenizer
        self._matcher = functools.partial(
            library().LLMatcher, tokenizer, grammar, log_level=0, limits=limits
        )
        first = self.start()
        first.forced()
        if first.fault:  # before the model's first choice, and so in every row
            raise refusal((), f"cannot be enforced: {first.fault}.", SIMPLIFY)

    def start(self) -> "RecordGuide":
        """Compile the grammar anew, since even a matcher's ``deep_copy`` shares its lexer."""
        return RecordGuide(self._matcher(), self._trie, self._forces)

    def text(self, tokens: Sequence[int]) -> str:
        """Give the record as JSON. One that was cut may end inside a character."""
        return self._trie.spelled(tokens).decode(errors="replace")


class RecordGuide(Guide):
    """It has a lexer of its own, whose limits other rows then cannot use up."""

    def __init__(self, matcher: Any, trie: Trie, forces: bool) -> None:
        self._matcher, self._trie, self._forces = matcher, trie, forces
        self._mask = b""
        self._few: Array | None = None
        self.fault = ""
        """If llguidance gave up, the guide is done, and this says why."""

    def forced(self) -> Sequence[int]:
        """Also find what may come after them."""
        matcher, forced = self._matcher, list[int]()
        while not matcher.is_stopped():
            tokens = matcher.compute_ff_tokens() if self._forces else []
            if not tokens:
                self._find_allowed()
                if not self._forces or self._few is None or len(self._few) != 1:
                    break
                tokens = self._few.tolist()
            matcher.consume_tokens(tokens)
            forced += tokens
        self.fault = _fault(matcher)
        return forced

    def _find_allowed(self) -> None:
        self._mask = self._matcher.compute_bitmask()
        allowed = self._unpacked(np.frombuffer(self._mask, np.uint8))
        self._few = allowed.nonzero()[0] if np.count_nonzero(allowed) <= _FEW_TOKENS else None

    def _unpacked(self, bits: Array) -> Array:
        return np.unpackbits(bits, count=self._trie.size, bitorder="little").view(bool)

    @property
    def done(self) -> bool:
        return bool(self._matcher.is_stopped())

    def allowed(self) -> Array | None:
        return self._few

    def change(self, logits: Array) -> None:
        logits[self._unpacked(~np.frombuffer(self._mask, np.uint8)).nonzero()[0]] = -np.inf

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)


def _fault(matcher: Any) -> str:
    if not matcher.is_error():
        return ""
    fault = matcher.get_error()
    if "PyErr" in fault:  # llguidance called the tokenizer, and caught what was raised there
        raise KeyboardInterrupt if "KeyboardInterrupt" in fault else RuntimeError(fault)
    return "no token fits" if "NoExtension" in fault else str(fault.splitlines()[0][:200])


def _check_characters(description: Description, trie: Trie) -> None:
    """A value that the model cannot spell would never come, or would leave a row stuck."""
    for path, part in parts_of(description):
        texts = [as_json(each) for each in (*choices_of(part), *part.get("properties", ()))]
        if "enum" not in part:
            texts += _CHARACTERS[kind_of(part)] + _CHARACTERS["integer"] * ("format" in part)
        texts += ["null"] * is_nullable(part)
        lacking = {
            character: None
            for text in texts
            if not trie.can_write(text)
            for character in text
            if not trie.can_write(character)
        }
        if lacking:
            what = f"field {'.'.join(path)!r}" if path else "a record in JSON"
            raise ModelError(
                f"The model cannot write {what}: its vocabulary lacks {listing(lacking)}.",
                _NO_SCHEMA if lacking.keys() & {*"{}[]"} else "use other names or values.",
                column=path[0] if path else None,
            )
