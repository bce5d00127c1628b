"""The closed list of imbalanced-learn's ensembles, which predict as their bases in scikit-learn do.

Its Pipeline is listed beside scikit-learn's.
"""

from onnxtransform._export.converters import ensembles, forests
from onnxtransform._export.converters.entries import Entry, listed
from onnxtransform._export.parameters import Parameters

_SAMPLING = Parameters("n_estimators replacement sampling_strategy")

TRANSFORMERS: dict[str, Entry] = {}
PREDICTORS: dict[str, Entry] = {
    **listed(
        "imblearn.BalancedRandomForestClassifier",
        forests.forest,
        _SAMPLING
        | Parameters(
            """bootstrap ccp_alpha class_weight criterion max_depth max_features max_leaf_nodes
            max_samples min_impurity_decrease min_samples_leaf min_samples_split
            min_weight_fraction_leaf monotonic_cst oob_score"""
        ),
    ),
    **listed(
        "imblearn.BalancedBaggingClassifier imblearn.EasyEnsembleClassifier",
        ensembles.bagging,
        _SAMPLING
        | Parameters(
            "bootstrap bootstrap_features estimator max_features max_samples oob_score sampler"
        ),
    ),
    **listed(
        "imblearn.RUSBoostClassifier",
        ensembles.boosted_votes,
        _SAMPLING | Parameters("estimator learning_rate"),
        algorithm=("SAMME", "deprecated"),
    ),
}
