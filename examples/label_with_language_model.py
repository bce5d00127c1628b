"""Label texts with an instruction model in 64 MiB, by comparing the logits of two words.

Usage: python examples/label_with_language_model.py MODEL

MODEL is the model.onnx of SmolLM2-135M-Instruct in int4, with its tokenizer.json beside it.
onnxruntime-genai's model builder writes both:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p int4 -e cpu -o smollm --extra_options hf_token=false
"""

import sys

import pandas as pd

from onnxtransform import OnnxTransformer, Output, Text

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
    sys.argv[1],
    inputs=Text("prompt"),
    outputs={"p": Output("logits", pool="last", take=[" negative", " positive"], apply="softmax")},
    memory_limit="64MiB",
)
scores = step.fit_transform(prompts)
labels = scores.idxmax(axis=1).str.removeprefix("p_")
print(scores.assign(label=labels, review=reviews).to_string())
print(step.plan_)
assert list(labels) == ["positive", "negative"] * 2
