"""Score each candidate by the likelihood that a language model gives to all of its tokens."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import SchemaError, short
from onnxtransform._core.message import fix, spec_call
from onnxtransform._core.spec import Source
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.decoding.decoder import Decoder, Demand
from onnxtransform._execution.decoding.decoder import Source as EncoderInputs
from onnxtransform._graph.decoder_signature import IDS, is_decoder
from onnxtransform._inputs.kind import Context
from onnxtransform._inputs.prompt.binding import PromptBinding
from onnxtransform._inputs.prompt.spec import Prompt
from onnxtransform._inputs.text.tokenizer import shared_tokenizer
from onnxtransform._inputs.text.vocabulary import shared_vocabulary
from onnxtransform._tables import Table
from onnxtransform._tasks.candidates.continuations import MOST_LOGITS, Continuations, Prompted
from onnxtransform._tasks.candidates.task import LOGITS, Candidates
from onnxtransform._tasks.candidates.wordings import CANDIDATES, too_long
from onnxtransform._tasks.generation.base import DecodingTask
from onnxtransform._tasks.generation.configuration import Saved
from onnxtransform._tasks.generation.job import Job
from onnxtransform._tasks.generation.prompt_job import TOKEN_BYTES, Finish, PromptJob
from onnxtransform._tasks.generation.request import Request
from onnxtransform._tasks.generation.task import within

_ADDED_TOKENS = 3
"""A wording has at most this many more tokens than bytes: a start, a space and an end."""
_SCORE = np.dtype("<f8")
# A live row holds its prompt, a request for each branch, and its scores.
_ROW_BYTES, _SCORE_BYTES = 4 * KIB, 512


@dataclass(frozen=True, kw_only=True)
class Likelihood(DecodingTask, Candidates):
    name = "likelihood"

    output: str
    layout: str
    wordings: Sequence[str]
    are_bare: bool
    """Whether they are the classes' own names, which are set apart from the prompt as answers."""
    tokens: Sequence[Sequence[int]] = ()
    """``fit`` settles the tokens of each wording."""
    first_tokens: Sequence[int] = ()
    """The decoder starts with these, if the rows go to an encoder."""

    def bound(self, source: Source, name: str, context: Context) -> tuple[Self, Binding]:
        if name != IDS or not isinstance(source, Prompt):
            asked = spec_call("Prompt", "Review: {review}\nSentiment:")
            raise SchemaError(
                "A language model scores " + CANDIDATES + " as the answers to a prompt, but it is "
                f"fed by {source!r}.",
                "ask it a question about the row, as in " + fix(inputs=asked) + ".",
            )
        _, binding = super().bound(source, name, context)
        assert isinstance(binding, PromptBinding)
        saved = Saved.of(context.bundle)
        first = [] if is_decoder(context.prepared.graph) else [saved.start()]
        texts = self.wordings
        if self.are_bare and not first:
            texts = [each if each[0].isspace() else binding.answer_start + each for each in texts]
        if shared_vocabulary(shared := context.prepared.shared, binding.options).size == 1:
            # It stands in for a tokenizer that breaks the limit, so the fit will only name another.
            most = (saved.positions or sys.maxsize) // 2
            tokens = [[0] * min(len(each.encode()) + _ADDED_TOKENS, most) for each in texts]
        else:
            tokens = self._tokenized(texts, binding, shared, bool(first))
        longest = max(tokens, key=len)
        own = self.classes[tokens.index(longest)]
        if saved.positions and len(longest) > saved.positions:
            raise too_long(own, saved.positions)
        binding = replace(binding, options={**binding.options, "kept_free_by": "a candidate"})
        try:
            settled = within(binding, context, saved.positions, 0 if first else len(longest) - 1)
        except SchemaError as error:  # whose hint is a smaller max_tokens
            hint = f"shorten the prompt, or the wording of {short(own)} in " + CANDIDATES + "."
            raise SchemaError(error.cause, hint) from None
        context.read.append(("candidates", short(list(texts)), ""))
        return replace(self, tokens=tokens, first_tokens=first), settled

    def _tokenized(
        self, texts: Sequence[str], binding: PromptBinding, shared: dict[Any, Any], whole: bool
    ) -> list[list[int]]:
        """Behind an encoder, an answer is a ``whole`` text, with any tokens around it."""
        vocabulary, found = shared_vocabulary(shared, binding.options), dict[tuple[int, ...], Any]()
        tokenizer = shared_tokenizer(shared, binding.options)
        for name, text in zip(self.classes, texts, strict=True):
            tokens = (
                tokenizer.encode((text,), None)[0].ids.tolist()
                if whole
                else vocabulary.encode(text)
            )
            plain = [each for each in tokens if each not in vocabulary.special]
            if not plain or len(tokens) - len(plain) > whole * tokenizer.special_tokens(1):
                raise SchemaError(
                    f"The model has no tokens for some of {short(text)}, which is the wording of "
                    f"the candidate {short(name)}.",
                    "give it other words in " + CANDIDATES + ".",
                )
            if (other := found.setdefault(tuple(tokens), name)) is not name:
                raise SchemaError(
                    f"The candidates {short(other)} and {short(name)} have the same tokens.",
                    "give each class words of its own in " + CANDIDATES + ".",
                )
        return [*map(list, found)]

    def result_types(self) -> dict[str, str]:
        return {}

    def cell_types(self) -> dict[str, str]:
        return Candidates.cell_types(self)

    def _schema(
        self, table: Table, index: ColumnIndex, binding: Binding, choices: Choices
    ) -> Schema:
        schema = super()._schema(table, index, binding, choices)
        schema = replace(schema, requests={self.output: Output(LOGITS)})
        return self.with_columns(schema, self.output, self.layout)

    def job(self, decoder: Decoder, binding: Any, shared: dict[Any, Any]) -> Job:
        if (
            largest := max(map(max, [*self.tokens, self.first_tokens or [0]]))
        ) >= decoder.vocabulary:
            raise SchemaError(
                CANDIDATES + f" need the token {largest}, but the model has {decoder.vocabulary}.",
                "give them other words, or put the model's own tokenizer beside it.",
            )
        return _Scoring(self, decoder)


class _Scoring(PromptJob):
    """A result is the log-likelihood of each candidate."""

    def __init__(self, task: Likelihood, decoder: Decoder) -> None:
        super().__init__(decoder, task.first_tokens)
        self._task, self._tree = task, Continuations(task.tokens)

    def _demand(self, rows: int, longest: int, shared: int) -> Demand:
        branch, own = self._tree.longest_branch, len(self._start) or longest
        held = TOKEN_BYTES * longest + _SCORE_BYTES * sum(map(len, self._task.tokens))
        return Demand(
            rows,
            own - shared,
            shared,
            source_length=longest if self._start else 0,
            row_bytes=_ROW_BYTES + held,
            logits=min(max(branch, 1), MOST_LOGITS),
            branches=branch,
        )

    def _request(
        self, tokens: Sequence[int], source: EncoderInputs | None, row: int, finish: Finish
    ) -> Request:
        return Prompted(
            tokens, source, self._tree, lambda own: finish(own.astype(_SCORE).tobytes())
        )

    def columns(self, results: Sequence[bytes | None], propagate: bool) -> list[Piece]:
        task, rows = self._task, np.flatnonzero([each is not None for each in results])
        scores = np.frombuffer(b"".join(filter(None, results)), _SCORE)
        missing = np.array([each is None for each in results], bool) if propagate else None
        found = [(rows, scores.reshape(-1, len(task.classes)))] if len(rows) else []
        return task.pieces(found, len(results), missing, task.output, task.layout, row_major=True)


TASK = Likelihood
