"""A decoder's cache of keys and values as named tensors, and the steps to check it on."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from transformers import cache_utils

from onnxtransform._converter.family import Axes, Case, Tensors
from onnxtransform._core.byte_sizes import MIB

PAST, PRESENT = "past_key_values", "present"
PAST_AXES: Axes = {0: "batch_size", 2: "past_sequence_length"}
LONGEST_PROMPT = 512  # the logits of each token take up to a MiB
_MOST_POSITIONS, _MOST_CACHE_BYTES = 8192, 128 * MIB
_STEPS = (1, 1, 3)
STEP_TOKENS = sum(_STEPS)

Feed = Callable[[int, int], Tensors]
"""Gives all inputs but the cache, for the tokens from one position up to another."""


def cache_option(model: Any, cache: Any) -> dict[str, Any]:
    """transformers is renaming this parameter."""
    is_renamed = "cache" in inspect.signature(model.forward).parameters
    return {"cache" if is_renamed else PAST: cache, "use_cache": True}


def cache_of(feeds: Tensors, part: str = "") -> Any:
    """``part`` is ".decoder" or ".encoder" in an encoder-decoder.

    The cache is told of no sliding window, so that it keeps all tokens, and the mask hides them.
    """
    stems = itertools.takewhile(
        lambda stem: f"{stem}.key" in feeds, (f"{PAST}.{n}{part}" for n in itertools.count())
    )
    pairs = [(feeds[f"{stem}.key"], feeds[f"{stem}.value"]) for stem in stems]
    cache = cache_utils.DynamicCache(pairs)
    for layer, pair in zip(cache.layers, pairs, strict=True):
        layer.keys, layer.values = pair  # and not copies, which the graph would make too
    return cache


def present_in(cache: Any, part: str = "") -> dict[str, torch.Tensor]:
    return {
        f"{PRESENT}.{number}{part}.{name}": tensor
        for number, layer in enumerate(cache.layers)
        for name, tensor in (("key", layer.keys), ("value", layer.values))
    }


def as_past(results: Tensors, tokens: int | None = None) -> dict[str, torch.Tensor]:
    """Give the cache among the results under its inputs' names, cut to so many tokens."""
    return {
        PAST + name.removeprefix(PRESENT): tensor[:, :, :tokens].contiguous()
        for name, tensor in results.items()
        if name.startswith(PRESENT)
    }


def steps_of(
    name: str,
    forward: Callable[..., Tensors],
    feed: Feed,
    empty: Tensors,
    whole: Tensors,
    real: torch.Tensor,
) -> Iterator[Case]:
    """Give a prompt and then steps from the cache, which must add up to one pass without a cache.

    ``whole`` holds the results of that pass, and ``real`` is 0 for its padding.
    """
    prompt = real.shape[1] - STEP_TOKENS
    past = empty
    for start, stop in itertools.pairwise([0, *itertools.accumulate([prompt, *_STEPS])]):
        feeds = {**feed(start, stop), **past}
        present = {n: t for n, t in forward(**feeds).items() if n.startswith(PRESENT)}
        expected = {n: tensor[:, start:stop] for n, tensor in whole.items()}
        where = dict.fromkeys(expected, real[:, start:stop])
        where |= {n: real[:, None, :stop].expand(t.shape[:3]) for n, t in present.items()}
        own = f"a cached step after {name}" if start else name
        yield Case(own, feeds, expected | present, where)
        past = as_past(present)


def long_steps(
    forward: Callable[..., Tensors], feed: Feed, empty: Tensors, positions: int | None
) -> Iterator[Case]:
    """Give a long prompt, and a step at the end of the longest cache. ``feed`` makes one row.

    That cache repeats the prompt's, since computing it would take minutes for a large model.
    """
    token_bytes = sum(4 * tensor.shape[1] * tensor.shape[3] for tensor in empty.values())
    fitting = max(_MOST_CACHE_BYTES // token_bytes, 2 * LONGEST_PROMPT)
    total = min(positions or _MOST_POSITIONS, _MOST_POSITIONS, fitting)
    prompt = min(total, LONGEST_PROMPT)
    feeds = {**feed(0, prompt), **{name: tensor[:1] for name, tensor in empty.items()}}
    results = forward(**feeds)
    some = (torch.arange(prompt).flip(0) % 8 == 0)[None]
    yield Case("a long prompt", feeds, results, {"logits": some})
    places = torch.arange(total - 2) % prompt
    past = {name: tensor[:, :, places] for name, tensor in as_past(results).items()}
    yield Case(f"a step to token {total}", {**feed(total - 2, total), **past})


def padded_left(feeds: Tensors, names: Sequence[str]) -> dict[str, torch.Tensor]:
    """Move each row's padding from its end to its start."""
    shifts = (feeds["attention_mask"] == 0).sum(1).tolist()
    return {
        name: torch.stack([row.roll(n) for row, n in zip(feeds[name], shifts, strict=True)])
        for name in names
    }


def some_tokens(rows: int, count: int, vocabulary: int) -> torch.Tensor:
    return torch.randint(vocabulary, (rows, count), generator=torch.Generator().manual_seed(count))
