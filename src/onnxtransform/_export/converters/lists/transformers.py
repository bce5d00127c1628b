"""The closed list of the transformers that can be exported."""

import functools
from numbers import Real

import numpy as np

from onnxtransform._export.converters import (
    chains,
    clusters,
    columnwise,
    composites,
    dense_layers,
    encoders,
    forests,
    imputers,
    kernels,
    linear,
    neighbors,
    norms,
    projections,
    scalers,
    vectorizers,
)
from onnxtransform._export.converters.donors import impute_from_donors
from onnxtransform._export.converters.entries import FLAG, Entry, listed, unlisted
from onnxtransform._export.converters.lists.shared import (
    BIRCH,
    COMPOSITES,
    DISCRIMINANTS,
    ISOTONIC,
    KERNELS,
    LATENT,
    MEANS,
    NEIGHBOURS,
    TREES,
    VOTES,
)
from onnxtransform._export.converters.powers import power_transform
from onnxtransform._export.converters.quantiles import quantile_transform
from onnxtransform._export.converters.splines import splines
from onnxtransform._export.parameters import ANY, Parameters

_FLOATS, _INTEGERS = ("float64", "float32"), ("int64", "int32")
_NUMBERS = (*_FLOATS, *_INTEGERS, "int16", "int8", "uint8", "uint16", "uint32")
_IMPUTERS = Parameters(add_indicator=FLAG, keep_empty_features=FLAG, missing_values=(Real,))
_PROJECTIONS = Parameters(
    """algorithm batch_size callback compute_inverse_components eps init iterated_power n_components
    n_iter n_oversamples power_iteration_normalizer svd_solver"""
)
_CATEGORIES = Parameters("categories max_categories min_frequency")
_COUNTS = Parameters(
    "decode_error encoding max_df max_features min_df vocabulary",
    analyzer=("word", "char", "char_wb"),
    binary=FLAG,
    dtype=_FLOATS + _INTEGERS,
    input=("content",),
    lowercase=FLAG,
    ngram_range=ANY,
    preprocessor=(None,),
    stop_words=ANY,
    strip_accents=(None, "ascii", "unicode"),
    token_pattern=(str, None),
    tokenizer=(None,),
)
_WEIGHTS = Parameters("smooth_idf", norm=(None, "l1", "l2"), sublinear_tf=FLAG, use_idf=FLAG)
_SIDE_BY_SIDE = Parameters("verbose_feature_names_out", transformer_weights=ANY)


def _scaler(name: str, harmless: str = "", **handled: tuple[object, ...]) -> dict[str, Entry]:
    return listed(name, functools.partial(scalers.scale, name), harmless, **handled)


TRANSFORMERS: dict[str, Entry] = {
    **COMPOSITES,
    **listed(
        "ColumnTransformer",
        composites.side_by_side,
        _SIDE_BY_SIDE
        | Parameters("force_int_remainder_cols remainder sparse_threshold transformers"),
    ),
    **listed("FeatureUnion", composites.side_by_side, _SIDE_BY_SIDE, transformer_list=ANY),
    **listed(
        """GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
        SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold""",
        columnwise.select,
        """alpha cv direction estimator importance_getter k max_features min_features_to_select mode
        n_features_to_select norm_order param percentile prefit score_func scoring step
        threshold""",
    ),
    **unlisted("SelectorMixin", columnwise.select),
    # Missing values and categories
    **listed(
        "SimpleImputer",
        imputers.impute,
        "fill_value strategy",
        add_indicator=FLAG,
        keep_empty_features=FLAG,
        missing_values=ANY,
    ),
    **listed(
        "KNNImputer",
        impute_from_donors,
        _IMPUTERS,
        metric=("nan_euclidean",),
        n_neighbors=ANY,
        weights=VOTES,
    ),
    **listed(
        "IterativeImputer",
        chains.impute_iteratively,
        _IMPUTERS
        | Parameters(
            """estimator fill_value imputation_order initial_strategy n_nearest_features
            skip_complete"""
        ),
        max_value=ANY,
        min_value=ANY,
        sample_posterior=(False,),
    ),
    **listed(
        "MissingIndicator",
        imputers.indicate_missing,
        "features sparse",
        error_on_new=FLAG,
        missing_values=ANY,
    ),
    **listed(
        "OneHotEncoder",
        encoders.encode_one_hot,
        _CATEGORIES | Parameters("drop feature_name_combiner sparse_output"),
        dtype=(*_NUMBERS, "bool"),
        handle_unknown=("error", "ignore", "infrequent_if_exist", "warn"),
    ),
    **listed(
        "OrdinalEncoder",
        encoders.encode_ordinal,
        _CATEGORIES,
        dtype=_NUMBERS,
        encoded_missing_value=ANY,
        handle_unknown=("error", "use_encoded_value"),
        unknown_value=ANY,
    ),
    **listed("TargetEncoder", encoders.encode_target, "categories cv shuffle smooth target_type"),
    # Numbers
    **_scaler("StandardScaler", with_mean=FLAG, with_std=FLAG),
    **_scaler(
        "RobustScaler", "quantile_range unit_variance", with_centering=FLAG, with_scaling=FLAG
    ),
    **_scaler("MinMaxScaler", clip=FLAG, feature_range=ANY),
    **_scaler("MaxAbsScaler", clip=FLAG),
    **listed("Binarizer", scalers.binarize, threshold=ANY),
    **listed("Normalizer", norms.normalize, norm=("l1", "l2", "max")),
    **listed(
        "PowerTransformer", power_transform, method=("box-cox", "yeo-johnson"), standardize=FLAG
    ),
    **listed(
        "QuantileTransformer",
        quantile_transform,
        "ignore_implicit_zeros n_quantiles subsample",
        output_distribution=("normal", "uniform"),
    ),
    **listed(
        "SplineTransformer",
        splines,
        "knots n_knots order",
        degree=ANY,
        extrapolation=("constant", "continue", "error", "linear", "periodic"),
        handle_missing=("error", "zeros"),
        include_bias=FLAG,
        sparse_output=FLAG,
    ),
    **listed(
        "PolynomialFeatures", columnwise.polynomial, "degree include_bias interaction_only order"
    ),
    **listed(
        "KBinsDiscretizer",
        encoders.discretize,
        "n_bins quantile_method strategy subsample",
        dtype=(None, *_FLOATS),
        encode=("onehot", "onehot-dense", "ordinal"),
    ),
    **listed(
        "FunctionTransformer",
        columnwise.apply_function,
        "accept_sparse check_inverse feature_names_out inv_kw_args inverse_func",
        func=ANY,
        kw_args=ANY,
        validate=FLAG,
    ),
    **listed("skl2onnx.CastTransformer", columnwise.cast, dtype=_FLOATS),
    **ISOTONIC,
    # Texts
    **listed("CountVectorizer", vectorizers.vectorize, _COUNTS),
    **listed("TfidfVectorizer", vectorizers.vectorize, _COUNTS | _WEIGHTS),
    **listed("TfidfTransformer", vectorizers.weigh_terms, _WEIGHTS),
    # Projections
    **listed("PCA IncrementalPCA", dense_layers.principal_components, _PROJECTIONS, whiten=FLAG),
    **listed(
        "TruncatedSVD GaussianRandomProjection NeighborhoodComponentsAnalysis",
        dense_layers.project,
        _PROJECTIONS,
    ),
    **listed(
        "KernelPCA",
        kernels.kernel_components,
        _PROJECTIONS | Parameters("alpha eigen_solver fit_inverse_transform gamma remove_zero_eig"),
        kernel=("cosine", "linear", "poly", "rbf", "sigmoid"),
        kernel_params=(None,),
        degree=ANY,
        coef0=ANY,
    ),
    **listed(
        "LinearDiscriminantAnalysis",
        linear.discriminant_axes,
        DISCRIMINANTS,
        solver=("svd", "eigen"),
    ),
    **listed(
        "SparseRandomProjection",
        projections.random_axes,
        _PROJECTIONS | Parameters("dense_output density"),
    ),
    **listed(
        "FastICA",
        projections.independent_components,
        "algorithm fun fun_args n_components w_init whiten_solver",
        whiten=(False, "arbitrary-variance", "unit-variance"),
    ),
    **listed(
        "FactorAnalysis",
        projections.latent_factors,
        "iterated_power n_components noise_variance_init rotation svd_method",
    ),
    **listed("CCA PLSCanonical PLSRegression PLSSVD", projections.latent_scores, LATENT),
    **listed(
        "FeatureAgglomeration",
        projections.pooled_columns,
        """compute_distances compute_full_tree connectivity distance_threshold linkage memory metric
        n_clusters""",
        pooling_func=(np.mean,),
    ),
    **listed("Nystroem", kernels.kernel_landmarks, KERNELS | Parameters("n_components")),
    **listed("RBFSampler", projections.random_waves, "gamma n_components"),
    **listed(
        "BernoulliRBM", projections.hidden_units, "batch_size learning_rate n_components n_iter"
    ),
    **listed("BisectingKMeans KMeans MiniBatchKMeans", clusters.distances_to_centres, MEANS),
    **listed("Birch", clusters.distances_to_centres, BIRCH),
    **listed(
        "KNeighborsTransformer",
        neighbors.neighbour_graph,
        NEIGHBOURS,
        mode=("connectivity", "distance"),
    ),
    **listed("RandomTreesEmbedding", forests.embed_in_leaves, TREES | Parameters("sparse_output")),
}
