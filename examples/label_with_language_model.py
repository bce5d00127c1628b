"""Label texts with an instruction model in 128 MiB, by comparing the logits of two words.

Usage: python examples/label_with_language_model.py [MODEL]

MODEL is a decoder's folder or file. Without it, the first run converts SmolLM2-135M-Instruct to
int4 in the folder "smollm", which needs the extra "convert" and takes a few minutes.
"""

import sys

import pandas as pd

from onnxtransform import OnnxTransformer, Output, Text, convert

SMOLLM = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = """Review: I could not put this book down.
Sentiment: positive

Review: The soup was cold and the waiter was rude.
Sentiment: negative

Review: Broke after two days.
Sentiment: negative

Review: Works perfectly, highly recommended.
Sentiment: positive

Review: {}
Sentiment:"""

reviews = pd.Series(
    [
        "A wonderful film, I loved every minute.",
        "Terrible service, and I will never come back.",
        "The best coffee I have had in years.",
        "It arrived damaged and does not work.",
    ]
)
prompts = pd.DataFrame({"prompt": reviews.map(PROMPT.format)})

step = OnnxTransformer(
    sys.argv[1] if sys.argv[1:] else convert(SMOLLM, "smollm", weights="int4"),
    inputs=Text("prompt"),
    outputs={"p": Output("logits", pool="last", take=[" negative", " positive"], apply="softmax")},
    memory_limit="128MiB",
)
scores = step.fit_transform(prompts)
labels = scores.idxmax(axis=1).str.removeprefix("p_")
print(scores.assign(label=labels, review=reviews).to_string())
print(step.plan_)
assert list(labels) == ["positive", "negative"] * 2
