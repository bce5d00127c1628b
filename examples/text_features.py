"""Text to features: MiniLM sentence embeddings in front of a scikit-learn classifier."""

import pickle

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from onnxtransform import OnnxTransformer, Output, Text

tickets = pd.DataFrame(
    [
        ("I was charged twice this month", "billing"),
        ("Please send me last year's invoices", "billing"),
        ("My card expired, how do I pay?", "billing"),
        ("The app crashes when I open it", "bug"),
        ("The export button does nothing", "bug"),
        ("I get a blank screen after the update", "bug"),
    ],
    columns=["text", "team"],
)
new = pd.DataFrame({"text": ["Can I get a refund?", "It freezes on startup"]})

for backend in ("ort", "stream"):
    embed = OnnxTransformer(
        "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
        inputs=Text("text"),
        outputs={"embedding": Output("last_hidden_state", pool="mean", apply="normalize")},
        backend=backend,
    )
    pipeline = make_pipeline(embed, LogisticRegression()).fit(tickets[["text"]], tickets.team)
    saved = pickle.dumps(pipeline)  # with the model and its tokenizer
    teams = pickle.loads(saved).predict(new)
    print(f"{backend}: {dict(zip(new.text, teams, strict=True))}")
    assert list(teams) == ["billing", "bug"]
