"""The parameters and the entries that transformers and predictors share."""

from onnxtransform._export.converters import (
    composites,
    neighbors,
)
from onnxtransform._export.converters.entries import listed, unlisted
from onnxtransform._export.converters.isotonic import isotonic
from onnxtransform._export.parameters import ANY, Parameters

TREES = Parameters(
    """bootstrap ccp_alpha class_weight criterion max_depth max_features max_leaf_nodes max_samples
    min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf monotonic_cst
    n_estimators oob_score splitter"""
)
KERNELS = Parameters(
    kernel=("cosine", "laplacian", "linear", "poly", "polynomial", "rbf", "sigmoid"),
    kernel_params=(None,),
    gamma=ANY,
    degree=ANY,
    coef0=ANY,
)
DISTANCES = Parameters(
    "algorithm leaf_size", metric=neighbors.METRICS, p=ANY, metric_params=(None, {})
)
NEIGHBOURS = DISTANCES | Parameters(n_neighbors=ANY)
VOTES = (None, "uniform", "distance")
MEANS = Parameters(
    """algorithm batch_size bisecting_strategy compute_labels copy_x init init_size
    max_no_improvement n_clusters n_init reassignment_ratio"""
)
BIRCH = Parameters("branching_factor compute_labels n_clusters threshold")
LATENT = Parameters("algorithm n_components scale")
DISCRIMINANTS = Parameters(
    "covariance_estimator n_components priors reg_param shrinkage store_covariance"
)

COMPOSITES = {
    **listed(
        "Pipeline imblearn.Pipeline", composites.pipeline, "memory transform_input", steps=ANY
    ),
    **listed("FrozenEstimator", composites.frozen, estimator=ANY),
    **listed(
        "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV",
        composites.search,
        """aggressive_elimination cv error_score estimator factor max_resources min_resources
        n_candidates n_iter param_distributions param_grid pre_dispatch refit resource
        return_train_score scoring""",
    ),
    **unlisted("BaseSearchCV", composites.search),
}
ISOTONIC = listed(
    "IsotonicRegression", isotonic, "increasing y_max y_min", out_of_bounds=("clip", "nan", "raise")
)
