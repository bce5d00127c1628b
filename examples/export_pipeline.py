"""A pipeline with an ONNX step in it, exported as one graph that plain ONNX Runtime runs."""

import pickle

import numpy as np
import onnxruntime
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from onnxtransform import OnnxTransformer, to_onnx

wines, grapes = load_wine(return_X_y=True, as_frame=True)
measures = list(wines.columns)
pretrained = make_pipeline(StandardScaler(), PCA(4)).fit(wines)
model = skl2onnx.to_onnx(pretrained, wines[:1].to_numpy(np.float32), target_opset=13)
wines["colour"] = np.where(wines.color_intensity > 4, "dark", "pale")

for backend in ("ort", "stream"):
    features = make_column_transformer(
        (OnnxTransformer(model, backend=backend), measures), (OneHotEncoder(), ["colour"])
    )
    pipeline = pickle.loads(
        pickle.dumps(make_pipeline(features, LogisticRegression()).fit(wines, grapes))
    )

    session = onnxruntime.InferenceSession(to_onnx(pipeline, wines).SerializeToString())
    labels, probabilities = session.run(None, {name: wines[[name]].to_numpy() for name in wines})
    error = np.abs(probabilities - pipeline.predict_proba(wines)).max()
    print(f"{backend}: one graph with {len(session.get_inputs())} inputs, within {error:.0e}")
    assert error < 1e-5 and (labels == pipeline.predict(wines)).all()
