"""Language models that are a decoder alone. One graph takes a prompt, or a step from the cache."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers import cache_utils

from onnxtransform._converter import caches
from onnxtransform._converter.checking import OWN_EXPORT
from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.family import Case, Export, Family, Tensors
from onnxtransform._converter.texts import TEXTS, TOKEN_AXES, tokenized
from onnxtransform._core.errors import ModelError

_TOKENS = ("input_ids", "attention_mask")
_MASK_AXES = {0: "batch_size", 1: "total_sequence_length"}
_ATTENTION_LAYERS = {cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer}
_LONGEST_TEXT = 24


def _takes(checkpoint: Checkpoint) -> bool:
    """An embedder that was trained from a language model is written without its projection."""
    is_decoder = checkpoint.architecture.endswith(("ForCausalLM", "GPT2LMHeadModel"))
    return is_decoder and len(checkpoint.places.modules()) <= 1


class _Decoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.model = model = checkpoint.load(transformers.AutoModelForCausalLM)
        self._tokenizer = checkpoint.tokenizer
        self._vocabulary = model.get_input_embeddings().num_embeddings
        self._takes_positions = "position_ids" in inspect.signature(model.forward).parameters
        layers = cache_utils.DynamicCache(config=model.config).layers
        if not _ATTENTION_LAYERS.issuperset(map(type, layers)):
            raise _no_cache(checkpoint)
        ids = caches.some_tokens(3, 7, self._vocabulary)
        self._first = self.forward(**self._feed(ids, torch.ones_like(ids), 0, 7))
        if not (past := caches.as_past(self._first)) or {t.shape[2] for t in past.values()} != {7}:
            raise _no_cache(checkpoint)

    def _results(self, **options: Any) -> dict[str, torch.Tensor]:
        results = self.model(**options, output_hidden_states=True, return_dict=True)
        return {"logits": results.logits, "last_hidden_state": results.hidden_states[-1]}

    def forward(self, **feeds: torch.Tensor) -> Tensors:
        cache = caches.cache_of(feeds)
        tokens = {name: each for name, each in feeds.items() if not name.startswith(caches.PAST)}
        results = self._results(**tokens, **caches.cache_option(self.model, cache))
        return results | caches.present_in(cache)

    def _feed(self, ids: torch.Tensor, mask: torch.Tensor, start: int, stop: int) -> Tensors:
        feeds = {"input_ids": ids[:, start:stop], "attention_mask": mask[:, :stop]}
        if self._takes_positions:
            feeds["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, start:stop]
        return {name: each.contiguous() for name, each in feeds.items()}

    def export(self) -> Export:
        ids = caches.some_tokens(3, 12, self._vocabulary)
        mask = (torch.arange(12) >= torch.tensor([[0], [2], [5]])).long()
        tokens, past = self._feed(ids, mask, 7, 12), caches.as_past(self._first)
        inputs = dict.fromkeys(tokens, TOKEN_AXES) | {"attention_mask": _MASK_AXES}
        return Export(
            module=self.model,
            forward=self.forward,
            inputs={**inputs, **dict.fromkeys(past, caches.PAST_AXES)},
            outputs=list(self._first),
            example={**tokens, **past},
            cases=self._cases(),
        )

    def _cases(self) -> Iterator[Case]:
        ragged = tokenized(self._tokenizer, TEXTS[:3], _TOKENS, _LONGEST_TEXT)
        batches = {
            "one short row": tokenized(self._tokenizer, TEXTS[1:2], _TOKENS, _LONGEST_TEXT),
            "rows padded on the right": ragged,
            "rows padded on the left": caches.padded_left(ragged, _TOKENS),
        }
        for name, prompt in batches.items():
            rows = len(prompt["input_ids"])
            more = caches.some_tokens(rows, caches.STEP_TOKENS, self._vocabulary)
            ids = torch.cat([prompt["input_ids"], more], 1)
            mask = torch.cat([prompt["attention_mask"], torch.ones_like(more)], 1)
            feed = functools.partial(self._feed, ids, mask)
            # Without padding, the source counts the positions itself.
            given = feed(0, ids.shape[1]) if rows > 1 else {"input_ids": ids}
            whole = self._results(**given, use_cache=False)
            empty = {n: t[:rows] for n, t in caches.as_past(self._first, 0).items()}
            yield from caches.steps_of(name, self.forward, feed, empty, whole, mask)

        def long_row(start: int, stop: int) -> Tensors:
            ids = caches.some_tokens(1, stop, self._vocabulary)
            return self._feed(ids, torch.ones_like(ids), start, stop)

        positions = getattr(self.model.config, "max_position_embeddings", None)
        yield from caches.long_steps(
            self.forward, long_row, caches.as_past(self._first, 0), positions
        )


def _no_cache(checkpoint: Checkpoint) -> ModelError:
    return ModelError(
        f"The architecture {checkpoint.architecture!r} keeps a state other than the keys and "
        "values of attention, which cannot be converted.",
        OWN_EXPORT,
    )


FAMILY = Family(_takes, lambda checkpoint: [_Decoder(checkpoint).export()])
