"""Each parameter and each named value of a listed estimator is on its list, or is refused by name."""

import pytest

from conformance import sklearn_models as m
from onnxtransform import ModelError, to_onnx
from onnxtransform._export.parameters import ANY

REFUSED = {
    "SVC SVR NuSVC NuSVR OneClassSVM KernelPCA": {"kernel": {"precomputed"}},
    "CountVectorizer TfidfVectorizer": {"input": {"file", "filename"}},
    "LinearDiscriminantAnalysis": {"solver": {"lsqr"}},
    "KernelRidge Nystroem": {"kernel": {"additive_chi2", "chi2", "precomputed"}},
    "AffinityPropagation": {"affinity": {"precomputed"}},
    "ClassifierChain": {"chain_method": {"predict_log_proba"}},
    "DummyClassifier": {"strategy": {"stratified", "uniform"}},
    "IterativeImputer": {"sample_posterior": {True}},
    "LocalOutlierFactor": {"novelty": {False}},
}
"""The values that scikit-learn names and we leave out. Other metrics than ours are too many to list."""


@pytest.mark.parametrize(
    ("role", "name", "listed"), m.LISTED, ids=[f"{n}-{r}" for r, n, _ in m.LISTED]
)
def test_every_parameter_and_named_value_is_on_a_list(role, name, listed):
    constrained = getattr(m.CLASSES[name], "_parameter_constraints", {})
    own = m.start(role, name).get_params(deep=False).keys() & m.defaults(name).keys()
    assert [each for each in own | (constrained.keys() & own) if each not in listed] == []
    assert own == m.defaults(name).keys() or name == "FrozenEstimator"
    refused = next((values for names, values in REFUSED.items() if name in names.split()), {})
    for parameter in own & listed.handled.keys() - {"metric", "dtype"}:
        if (values := listed.handled[parameter]) is not ANY:
            named = {v for v in m.allowed_values(name, parameter) if not isinstance(v, float)}
            assert named - refused.get(parameter, set()) <= {v for v in values if v != {}}


@pytest.mark.parametrize("name", sorted(m.CLASSES.keys() - {name for _, name, _ in m.LISTED}))
def test_every_other_estimator_is_refused_by_name(name):
    """Its state is not read, so one attribute can stand in for a fit."""
    kind = m.CLASSES[name]
    required = {key: m.Logistic() for key, value in m.defaults(name).items() if key == "estimator"}
    model = kind(**required | ({"dictionary": m.TRAINING} if name == "SparseCoder" else {}))
    model.fitted_ = True
    if hasattr(model, "__sklearn_is_fitted__"):
        model.__sklearn_is_fitted__ = lambda: True
    with pytest.raises(ModelError, match=f"cannot convert the step {name}: "):
        to_onnx(model, m.TRAINING)
