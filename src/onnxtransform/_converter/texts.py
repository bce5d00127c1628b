"""Batches of tokens to trace and to check with, for any family that reads text."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from onnxtransform._converter.family import Case

TOKEN_AXES = {0: "batch_size", 1: "sequence_length"}
TEXTS = (
    "Ada Lovelace wrote the first program in London, in 1843, and it wasn't short.",
    "Yes",
    "  Héllo  wörld,\tNAÏVE cafe\u0301!\n δέλτα İstanbul 東京 ½ 🙂",
    "What a dull, tiresome film.",
)
LONGEST = 2048  # the scores of attention grow with its square
_UNLIMITED = 10**9  # a tokenizer without a limit says 1e30


def longest_row(model: Any, tokenizer: Any) -> int:
    """The number of tokens in the long case, which is all that most encoders take."""
    positions = getattr(model.config, "max_position_embeddings", None) or _UNLIMITED
    for name, part in model.named_modules():
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            positions -= part.padding_idx + 1  # RoBERTa's positions start after that
            break
    return int(min(positions if positions > 0 else _UNLIMITED, tokenizer.model_max_length, LONGEST))


def tokenized(
    tokenizer: Any, rows: Sequence[Any], names: Sequence[str], longest: int, *, padding: int = 0
) -> dict[str, torch.Tensor]:
    """A row is a text or a pair. All are padded on the right, and ``padding`` further."""
    options = {"truncation": True, "max_length": longest, "return_token_type_ids": True}
    found = [tokenizer(*([row] if isinstance(row, str) else row), **options) for row in rows]
    length = min(max(len(each["input_ids"]) for each in found) + padding, longest)
    fills = {
        "input_ids": tokenizer.pad_token_id or 0,
        "token_type_ids": tokenizer.pad_token_type_id,
    }
    tensors = {name: torch.full((len(rows), length), fills.get(name, 0)) for name in names}
    for row, each in enumerate(found):
        values = {**each, "attention_mask": [1] * len(each["input_ids"])}
        for name, tensor in tensors.items():
            tensor[row, : len(values[name])] = torch.tensor(values[name])
    return tensors


def text_example(tokenizer: Any, names: Sequence[str], longest: int) -> dict[str, torch.Tensor]:
    return tokenized(tokenizer, TEXTS[:3], names, min(longest, 13))


def text_cases(
    tokenizer: Any,
    names: Sequence[str],
    longest: int,
    *,
    pairs: bool = False,
    by_token: Sequence[str] = (),
) -> Iterator[Case]:
    """The outputs ``by_token`` have a value for each token, which is not compared for padding."""
    long = " ".join(TEXTS) * (longest // 8)
    batches: dict[str, tuple[Sequence[Any], int]] = {
        "rows of several lengths": (TEXTS, 0),
        "one short row": (TEXTS[1:2], 0),
        "padded rows": (TEXTS[::3], 9),
        "a long row": ([long], 0),
    }
    if pairs:
        batches["pairs"] = ([TEXTS[:2], TEXTS[2:], TEXTS[1::2]], 0)
    for name, (rows, padding) in batches.items():
        feeds = tokenized(tokenizer, rows, [*names, "attention_mask"], longest, padding=padding)
        where = dict.fromkeys(by_token, feeds["attention_mask"])
        yield Case(name, {each: feeds[each] for each in names}, where=where)
