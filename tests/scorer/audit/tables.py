"""A table for training, and one whose spoilt cells were counted one by one."""

import numpy as np
import pandas as pd

from tests.helpers import model

CITIES = ["Bergen", "Bodø", "Oslo", "Tromsø"]
TRAIN = pd.DataFrame(
    {
        "city": np.resize(["Oslo", "Bergen", "Oslo", "Bodø", "Bergen", "Tromsø"], 120),
        "size": np.resize([10, 20, 30, 20, 10], 120),
        "age": np.arange(120) % 7 * 1.5,
    }
)
Y = ((TRAIN["city"] == "Oslo") | ((TRAIN["size"] == 30) & (TRAIN["age"] > 2))).astype(int)
SPOILT = pd.DataFrame(
    {
        "city": ["Bodø", "Bergen ", "oslo", None, "oslo", "Tromsø", "Oslo"],
        "size": pd.array([10, 20, 25, 25, 30, None, 40], "Int64"),
        "age": [1.0, 2.0, 1e6, np.nan, -5.0, np.nan, 3.0],
    }
)
SEEN = {"city": (1, 3, ["oslo", "Bergen "]), "size": (1, 3, [25, 40]), "age": (2, 0, [])}


def counts(frame):
    rows = zip(frame["nulls"], frame["unknown"], frame["commonest"], strict=True)
    cells = ((nulls, None if n is pd.NA else n, values) for nulls, n, values in rows)
    return dict(zip(frame.index, cells, strict=True))


def encoder_model(zeros=1):
    """It knows the cities of TRAIN, and without ``zeros`` refuses any other."""
    names = ", ".join(f'"{each}"' for each in CITIES)
    return model(f"""(string[N] city) => (float[N, 4] y) {{
        y = ai.onnx.ml.OneHotEncoder<cats_strings = [{names}], zeros = {zeros}>(city)
    }}""")
