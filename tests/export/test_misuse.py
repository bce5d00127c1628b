"""What `to_onnx` is not for gets an error at once, with a hint that leads to no wrong result."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import MaxAbsScaler

from onnxtransform import ModelError, OnnxClassifier, OnnxTransformer, SchemaError, to_onnx
from tests.helpers import rows_of

X = rows_of(40, 3)


def test_a_clusterers_distances_are_not_offered_as_logits():
    source = KMeans(3, random_state=0).fit(X)
    proto = to_onnx(source, X)
    with pytest.raises(SchemaError, match="no classifier"):
        OnnxClassifier(proto).predict(X)
    assert np.array_equal(OnnxTransformer(proto).fit_transform(X).argmin(1), source.predict(X))


def test_swapped_arguments_are_refused_by_name():
    with pytest.raises(ModelError, match="ndarray is no scikit-learn estimator"):
        to_onnx(X, MaxAbsScaler().fit(X))


def test_a_table_past_the_stated_width_is_refused():
    wide = sparse.eye(2, 2**18 + 1, format="csr")
    with pytest.raises(SchemaError, match="at most 262,144"):
        to_onnx(MaxAbsScaler().fit(wide), wide)
