"""Classifiers such as BART's, which read the decoder's vector for the last end-of-text token.

transformers finds those of a whole batch at once, and so needs as many of them in each row.
A cell may hold that token too. So here each row finds its own, as it does alone in the source.
"""

from collections.abc import Iterator
from typing import Any

import torch

from onnxtransform._converter.family import Case, Export, Tensors
from onnxtransform._converter.texts import TEXTS, TOKEN_AXES, text_cases, text_example, tokenized

_NAMES = ("input_ids", "attention_mask")


def by_last_end(model: Any, tokenizer: Any, longest: int) -> Export:
    def forward(input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Tensors:
        # BART shifts the ids itself, and T5 leaves that to its head.
        shift = getattr(model, "_shift_right", None)
        vectors = model.base_model(
            input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=shift(input_ids) if shift else None,
            use_cache=False,
        )[0]
        is_end = (input_ids == model.config.eos_token_id).long() * attention_mask
        last = (is_end * torch.arange(input_ids.shape[1])).argmax(1)
        picked = vectors.gather(1, last[:, None, None].expand(-1, 1, vectors.shape[2]))
        return {"logits": model.classification_head(picked[:, 0])}

    def cases() -> Iterator[Case]:
        rows = [f"{TEXTS[1]}{tokenizer.eos_token} {TEXTS[3]}", TEXTS[0]]
        inner = Case(
            "a text with an end-of-text token", tokenized(tokenizer, rows, _NAMES, longest)
        )
        for case in (*text_cases(tokenizer, _NAMES, longest, pairs=True), inner):
            rows_alone = zip(case.feeds["input_ids"], case.feeds["attention_mask"], strict=True)
            logits = [
                model(ids[mask > 0][None], use_cache=False).logits for ids, mask in rows_alone
            ]
            yield Case(case.name, case.feeds, {"logits": torch.cat(logits)})

    return Export(
        module=model,
        forward=forward,
        inputs=dict.fromkeys(_NAMES, TOKEN_AXES),
        outputs=["logits"],
        example=text_example(tokenizer, _NAMES, longest),
        cases=cases(),
    )
