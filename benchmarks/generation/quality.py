"""How often SmolLM2-135M-Instruct gets three fields of a review right.

The 40 reviews of reviews.csv were written and labelled by a language model, so the sample is
model-labelled. They are short and plain, and real reviews are harder.

Usage: python -m benchmarks.generation.quality [MODEL]
"""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Literal
from unittest import mock

import pandas as pd

from onnxtransform import Generate, OnnxTransformer, Prompt
from onnxtransform._tasks.generation.fields import wording

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = "Review: {review}"
FIELDS = {
    "product": Annotated[str, "what was bought"],
    "sentiment": Literal["positive", "negative", "mixed"],
    "wants_refund": bool,
}
EXAMPLES = [
    ({"review": review}, dict(zip(FIELDS, answer, strict=True)))
    for review, *answer in [
        ("This radio is useless. Give me my money back.", "radio", "negative", True),
        ("I love the mug, and use it every morning.", "mug", "positive", False),
        ("The sofa is pretty, but rather hard.", "sofa", "mixed", False),
        ("The clock broke on the second day.", "clock", "negative", False),
    ]
]


def _answers(model, sample, examples=(), told=True):
    step = OnnxTransformer(
        model,
        inputs=Prompt(TEMPLATE, examples=examples),
        outputs=Generate(FIELDS, max_tokens=64),
        handle_missing="propagate",
    )
    silence = mock.patch.object(wording, "instruction", lambda _: "")
    with contextlib.nullcontext() if told else silence:
        return step.fit_transform(sample[["review"]])


def _right(answers, sample):
    """A product is right if it has at most three words, among them the label. A null is wrong."""
    words = answers["product"].fillna("").str.lower().str.split()
    products = [
        label in each and len(each) <= 3
        for each, label in zip(words, sample["product"], strict=True)
    ]
    return {
        "product": sum(products),
        **{name: (answers[name] == sample[name]).sum() for name in ("sentiment", "wants_refund")},
        "cut": answers["product"].isna().sum(),
    }


def quality(model=MODEL):
    sample = pd.read_csv(Path(__file__).with_name("reviews.csv"))
    answers = {
        "four examples": _answers(model, sample, EXAMPLES),
        "no examples": _answers(model, sample),
        "no examples or preface": _answers(model, sample, told=False),
        "the commonest label": sample.assign(**sample[list(FIELDS)].mode().iloc[0]),
    }
    print(f"Right answers among {len(sample)} model-labelled reviews")
    print(pd.DataFrame({name: _right(each, sample) for name, each in answers.items()}).T)


if __name__ == "__main__":
    quality(*sys.argv[1:])
