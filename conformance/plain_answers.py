"""Question answering over transformers' own model and tokenizer, in the plainest way.

transformers 5 has no pipeline for it. This gives the answers of the one in version 4.57.
"""

import numpy as np
import torch


def plain_answers(network, tokenizer, pairs, batch_size=1, optional=False, max_tokens=15):
    """Give each pair of a question and a context its answer, start, end and score."""
    length = min(tokenizer.model_max_length, 384)
    questions, contexts = map(list, zip(*pairs, strict=True))
    chunks = tokenizer(
        questions,
        contexts,
        truncation="only_second",
        max_length=length,
        stride=min(length // 2, 128),
        return_overflowing_tokens=True,
    )
    logits = _logits(network, tokenizer, chunks, batch_size)
    found, no_answers = [{} for _ in contexts], [1.0] * len(contexts)
    for number, row in enumerate(chunks["overflow_to_sample_mapping"]):
        encoding = chunks[number]
        in_context = torch.tensor([each == 1 for each in encoding.sequence_ids])
        counts = in_context | (torch.tensor(encoding.ids) == tokenizer.cls_token_id)
        starts, ends = logits[number].masked_fill(~counts, -torch.inf).softmax(1)
        no_answers[row] = min(no_answers[row], float(starts[0] * ends[0]))
        spans = torch.outer(starts * in_context, ends * in_context).triu().tril(max_tokens - 1)
        for score, place in zip(*(each.tolist() for each in spans.flatten().topk(12)), strict=True):
            if score:
                first, last = map(encoding.token_to_word, divmod(place, len(spans)))
                start, end = encoding.word_to_chars(first, 1)[0], encoding.word_to_chars(last, 1)[1]
                text = contexts[row][start:end]
                found[row].setdefault(text.lower(), [text, start, end, 0])[3] += score
    return [
        tuple(max([*own.values(), *[("", 0, 0, none)] * optional], key=lambda each: each[3]))
        for own, none in zip(found, no_answers, strict=True)
    ]


@torch.inference_mode()
def _logits(network, tokenizer, chunks, batch_size):
    """Run chunks of like lengths together, and give each one's start and end logits."""
    lengths, logits = [*map(len, chunks["input_ids"])], {}
    order = np.argsort(lengths).tolist()
    for start in range(0, len(order), batch_size):
        own = order[start : start + batch_size]
        batch = {name: [chunks[name][each] for each in own] for name in tokenizer.model_input_names}
        result = network(**tokenizer.pad(batch, return_tensors="pt"))
        both = torch.stack([result.start_logits, result.end_logits], 1)
        logits |= {each: rows[:, : lengths[each]] for each, rows in zip(own, both, strict=True)}
    return logits
