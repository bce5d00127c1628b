"""Transfer learning: an inner tensor of a ResNet in front of a scikit-learn classifier."""

import pickle
import tempfile
from pathlib import Path

import pandas as pd
import PIL.Image
from resnet18 import write_resnet18
from sklearn.datasets import load_sample_image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from onnxtransform import Image, OnnxTransformer, Output


def write_crops(folder: Path) -> pd.DataFrame:
    """Parts of the two photographs that come with scikit-learn."""
    rows = []
    for subject in ("china", "flower"):
        for left in range(0, 320, 20):
            path = folder / f"{subject}-{left}.jpg"
            PIL.Image.fromarray(load_sample_image(f"{subject}.jpg")[:, left : left + 320]).save(
                path
            )
            rows.append((str(path), subject))
    return pd.DataFrame(rows, columns=["path", "subject"])


with tempfile.TemporaryDirectory() as scratch:
    model = write_resnet18(Path(scratch, "resnet18.onnx"))
    photos = write_crops(Path(scratch))
    train, test = photos[::2], photos[1::2]
    pixels = Image(
        "path", size=256, crop=224, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
    )

    for backend in ("ort", "stream"):
        features = OnnxTransformer(
            model, inputs=pixels, outputs=Output("layer4.1", pool="mean"), backend=backend
        )
        pipeline = make_pipeline(features, LogisticRegression()).fit(train[["path"]], train.subject)
        accuracy = pickle.loads(pickle.dumps(pipeline)).score(test[["path"]], test.subject)
        print(f"{backend}: accuracy {accuracy:.2f} on {len(test)} other crops")
        assert accuracy == 1
