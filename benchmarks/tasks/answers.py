"""Question answering. transformers 5 has no pipeline for it, so we run its model in batches."""

import pandas as pd

from benchmarks.tasks import prose
from benchmarks.tasks.case import Case, characters, largest_difference
from onnxtransform import OnnxTransformer

SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
_QUESTIONS = ("What is raised?", "What does the method return?", "When is it evaluated?")
_PARAGRAPHS = (1, 2, 3, 2, 1, 3, 2, 12)  # in each context in turn. The last takes several chunks.


def _table(rows):
    counts = [_PARAGRAPHS[-row % len(_PARAGRAPHS) - 1] for row in range(rows)]
    paragraphs = prose.paragraphs(sum(counts))
    contexts = ["\n\n".join(paragraphs.pop() for _ in range(count)) for count in counts]
    questions = [_QUESTIONS[row % len(_QUESTIONS)] for row in range(rows)]
    return pd.DataFrame({"question": questions, "context": contexts})


def _source():
    import transformers

    from conformance.plain_answers import plain_answers

    network = transformers.AutoModelForQuestionAnswering.from_pretrained(SQUAD).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SQUAD)
    return lambda table, size: plain_answers(network, tokenizer, table.to_numpy().tolist(), size)


def _answers_differ(ours, theirs):
    assert [row[:3] for row in ours.itertuples(index=False)] == [row[:3] for row in theirs]
    return largest_difference(ours.score, [row[3] for row in theirs])


CASES = [
    Case(
        name="question answering, SQuAD",
        table=_table,
        rows=16,
        quick_rows=2,
        ours=OnnxTransformer(f"hf://{SQUAD}", inputs=["question", "context"]),
        source=_source,
        difference=_answers_differ,
        lengths=characters,
        batch_sizes=(1, 2, 4, 8),
    )
]
