"""The closed lists: each estimator that can be exported, with its converter and its parameters.

``conformance/`` walks scikit-learn's parameters against these lists, and tries each value.
"""

import functools
from numbers import Real

import numpy as np

from onnxtransform._export.converters import (
    baselines,
    calibration,
    chains,
    clusters,
    columnwise,
    composites,
    dense_layers,
    encoders,
    ensembles,
    forests,
    imputers,
    kernels,
    linear,
    multiclass,
    multilabel,
    neighbors,
    norms,
    projections,
    scalers,
    vectorizers,
    wrappers,
)
from onnxtransform._export.converters.catboost import catboost
from onnxtransform._export.converters.donors import impute_from_donors
from onnxtransform._export.converters.entries import FLAG, Entry, listed, unlisted
from onnxtransform._export.converters.histograms import hist_gradient_boosting
from onnxtransform._export.converters.isotonic import isotonic
from onnxtransform._export.converters.lightgbm import lightgbm
from onnxtransform._export.converters.likelihoods import gaussian_bayes
from onnxtransform._export.converters.powers import power_transform
from onnxtransform._export.converters.processes import gaussian_process
from onnxtransform._export.converters.quantiles import quantile_transform
from onnxtransform._export.converters.radius import vote_within_radius
from onnxtransform._export.converters.splines import splines
from onnxtransform._export.converters.targets import transformed_target
from onnxtransform._export.converters.xgboost import xgboost
from onnxtransform._export.parameters import ANY, Parameters

_FLOATS, _INTEGERS = ("float64", "float32"), ("int64", "int32")
_NUMBERS = (*_FLOATS, *_INTEGERS, "int16", "int8", "uint8", "uint16", "uint32")
_RESPONSES = ("auto", "predict_proba", "decision_function")

_TREES = Parameters(
    """bootstrap ccp_alpha class_weight criterion max_depth max_features max_leaf_nodes max_samples
    min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf monotonic_cst
    n_estimators oob_score splitter"""
)
_STOPPING = Parameters("early_stopping n_iter_no_change scoring validation_fraction")
_LINEAR = Parameters(
    """C Cs alpha alpha_1 alpha_2 alpha_init alpha_per_target alphas class_weight compute_score
    criterion cv dual eps epsilon fit_intercept fit_path gcv_mode intercept_scaling jitter l1_ratio
    l1_ratios lambda_1 lambda_2 lambda_init max_n_alphas max_subpopulation n_alphas n_nonzero_coefs
    n_subsamples noise_variance penalty positive precompute quantile refit scoring selection solver
    solver_options store_cv_results store_cv_values threshold_lambda use_legacy_attributes"""
)
_DESCENT = _LINEAR | _STOPPING | Parameters("average eta0 learning_rate nu power_t shuffle")
_PERCEPTRONS = _STOPPING | Parameters(
    """alpha batch_size beta_1 beta_2 epsilon hidden_layer_sizes learning_rate learning_rate_init
    max_fun momentum nesterovs_momentum power_t shuffle solver""",
    activation=("identity", "logistic", "relu", "tanh"),
)
_MACHINES = Parameters(
    "C cache_size class_weight epsilon gamma nu shrinking",
    kernel=("linear", "poly", "rbf", "sigmoid"),
    degree=ANY,
    coef0=ANY,
)
_KERNELS = Parameters(
    kernel=("cosine", "laplacian", "linear", "poly", "polynomial", "rbf", "sigmoid"),
    kernel_params=(None,),
    gamma=ANY,
    degree=ANY,
    coef0=ANY,
)
_DISTANCES = Parameters(
    "algorithm leaf_size", metric=neighbors.METRICS, p=ANY, metric_params=(None, {})
)
_NEIGHBOURS = _DISTANCES | Parameters(n_neighbors=ANY)
_VOTES = (None, "uniform", "distance")
_MEANS = Parameters(
    """algorithm batch_size bisecting_strategy compute_labels copy_x init init_size
    max_no_improvement n_clusters n_init reassignment_ratio"""
)
_BIRCH = Parameters("branching_factor compute_labels n_clusters threshold")
_LATENT = Parameters("algorithm n_components scale")
_IMPUTERS = Parameters(add_indicator=FLAG, keep_empty_features=FLAG, missing_values=(Real,))
_BAYES = Parameters("alpha class_prior fit_prior force_alpha min_categories norm")
_DISCRIMINANTS = Parameters(
    "covariance_estimator n_components priors reg_param shrinkage store_covariance"
)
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


_COMPOSITES = {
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

_ISOTONIC = listed(
    "IsotonicRegression", isotonic, "increasing y_max y_min", out_of_bounds=("clip", "nan", "raise")
)

TRANSFORMERS: dict[str, Entry] = {
    **_COMPOSITES,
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
        weights=_VOTES,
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
    **_ISOTONIC,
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
        _DISCRIMINANTS,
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
    **listed("CCA PLSCanonical PLSRegression PLSSVD", projections.latent_scores, _LATENT),
    **listed(
        "FeatureAgglomeration",
        projections.pooled_columns,
        """compute_distances compute_full_tree connectivity distance_threshold linkage memory metric
        n_clusters""",
        pooling_func=(np.mean,),
    ),
    **listed("Nystroem", kernels.kernel_landmarks, _KERNELS | Parameters("n_components")),
    **listed("RBFSampler", projections.random_waves, "gamma n_components"),
    **listed(
        "BernoulliRBM", projections.hidden_units, "batch_size learning_rate n_components n_iter"
    ),
    **listed("BisectingKMeans KMeans MiniBatchKMeans", clusters.distances_to_centres, _MEANS),
    **listed("Birch", clusters.distances_to_centres, _BIRCH),
    **listed(
        "KNeighborsTransformer",
        neighbors.neighbour_graph,
        _NEIGHBOURS,
        mode=("connectivity", "distance"),
    ),
    **listed("RandomTreesEmbedding", forests.embed_in_leaves, _TREES | Parameters("sparse_output")),
}

PREDICTORS: dict[str, Entry] = {
    **_COMPOSITES,
    # Trees
    **listed("DecisionTree* ExtraTree* RandomForest* ExtraTrees*", forests.forest, _TREES),
    **listed("IsolationForest", forests.isolation_forest, _TREES | Parameters("contamination")),
    **listed(
        "GradientBoosting*",
        forests.gradient_boosting,
        _TREES | _STOPPING | Parameters("alpha subsample"),
        init=(None, "zero"),
        learning_rate=ANY,
        loss=("log_loss", "exponential", "squared_error", "absolute_error", "huber", "quantile"),
    ),
    **listed(
        "HistGradientBoosting*",
        hist_gradient_boosting,
        _TREES
        | _STOPPING
        | Parameters("interaction_cst l2_regularization learning_rate max_bins quantile"),
        categorical_features=ANY,
        loss=ANY,
    ),
    **unlisted("lightgbm.LGBM* lightgbm.LGBMRanker", lightgbm),
    **unlisted("xgboost.XGB* xgboost.XGBRF* xgboost.XGBRanker", xgboost),
    **unlisted("catboost.CatBoost* catboost.CatBoostRanker", catboost),
    # Linear models
    **listed(
        """ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso
        LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression MultiTaskElasticNet
        MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit
        OrthogonalMatchingPursuitCV QuantileRegressor Ridge RidgeCV TheilSenRegressor""",
        linear.linear_regressor,
        _LINEAR,
    ),
    **listed(
        "LinearSVR PassiveAggressiveRegressor SGDRegressor",
        linear.linear_regressor,
        _DESCENT | Parameters("loss"),
    ),
    **listed(
        "GammaRegressor PoissonRegressor TweedieRegressor",
        linear.generalized_linear,
        _LINEAR | Parameters("power"),
        link=("auto", "identity", "log"),
    ),
    **listed("SGDOneClassSVM", kernels.one_class_plane, _DESCENT),
    **listed("CCA PLSCanonical PLSRegression", projections.latent_regressor, _LATENT),
    **listed(
        "LogisticRegression LogisticRegressionCV",
        dense_layers.logistic_regression,
        _LINEAR,
        multi_class=("auto", "deprecated", "multinomial", "ovr"),
    ),
    **listed(
        "LinearSVC PassiveAggressiveClassifier Perceptron RidgeClassifier RidgeClassifierCV",
        linear.linear_classifier,
        _DESCENT | Parameters("loss multi_class"),
    ),
    **listed(
        "SGDClassifier",
        linear.linear_classifier,
        _DESCENT,
        loss=(
            *("hinge", "log_loss", "modified_huber", "perceptron", "squared_hinge"),
            *("epsilon_insensitive", "huber", "squared_epsilon_insensitive", "squared_error"),
        ),
    ),
    **listed(
        "LinearDiscriminantAnalysis",
        linear.linear_discriminant,
        _DISCRIMINANTS | Parameters("solver"),
    ),
    **listed(
        "QuadraticDiscriminantAnalysis",
        linear.quadratic_discriminant,
        _DISCRIMINANTS | Parameters("solver"),
    ),
    # Naive Bayes
    **listed("GaussianNB", gaussian_bayes, "priors var_smoothing"),
    **listed("MultinomialNB", linear.multinomial_bayes, _BAYES),
    **listed("ComplementNB", linear.complement_bayes, _BAYES),
    **listed("CategoricalNB", linear.categorical_bayes, _BAYES),
    **listed("BernoulliNB", linear.bernoulli_bayes, _BAYES, binarize=(None, Real)),
    # Networks, kernels and neighbours
    **listed("MLPClassifier", dense_layers.perceptron_classifier, _PERCEPTRONS),
    **listed(
        "MLPRegressor",
        dense_layers.perceptron_regressor,
        _PERCEPTRONS,
        loss=("poisson", "squared_error"),
    ),
    **listed("SVR NuSVR", kernels.support_regressor, _MACHINES),
    **listed("OneClassSVM", kernels.one_class_machine, _MACHINES),
    **listed(
        "SVC NuSVC",
        kernels.support_classifier,
        _MACHINES,
        break_ties=FLAG,
        decision_function_shape=("ovo", "ovr"),
        probability=(*FLAG, "deprecated"),
    ),
    **listed(
        "GaussianProcessRegressor",
        gaussian_process,
        "alpha copy_X_train n_restarts_optimizer n_targets optimizer",
        kernel=ANY,
        normalize_y=FLAG,
    ),
    **listed("KNeighbors*", neighbors.vote, _NEIGHBOURS, weights=_VOTES),
    **listed(
        "RadiusNeighbors*",
        vote_within_radius,
        _DISTANCES,
        outlier_label=ANY,
        radius=ANY,
        weights=_VOTES,
    ),
    **listed(
        "NearestCentroid",
        clusters.nearest_centroid,
        "priors shrink_threshold",
        metric=("euclidean",),
    ),
    **listed("KernelRidge", kernels.kernel_ridge, _KERNELS | Parameters("alpha")),
    **listed(
        "LocalOutlierFactor",
        neighbors.local_outliers,
        _NEIGHBOURS | Parameters("contamination"),
        novelty=(True,),
    ),
    # Clusters and densities
    **listed("KMeans MiniBatchKMeans", clusters.nearest_cluster, _MEANS),
    **listed("Birch", clusters.nearest_cluster, _BIRCH),
    **listed(
        "MeanShift",
        clusters.nearest_cluster,
        "bandwidth bin_seeding cluster_all min_bin_freq seeds",
    ),
    **listed(
        "AffinityPropagation",
        clusters.nearest_cluster,
        "convergence_iter damping preference",
        affinity=("euclidean",),
    ),
    **listed(
        "BayesianGaussianMixture GaussianMixture",
        clusters.mixture,
        """covariance_prior degrees_of_freedom_prior init_params mean_precision_prior mean_prior
        means_init n_components n_init precisions_init reg_covar verbose_interval
        weight_concentration_prior weight_concentration_prior_type weights_init""",
        covariance_type=("diag", "full", "spherical", "tied"),
    ),
    **listed(
        "EllipticEnvelope",
        clusters.envelope,
        "assume_centered contamination store_precision support_fraction",
    ),
    # Constants and curves
    **listed(
        "DummyClassifier",
        baselines.constant_classifier,
        "constant",
        strategy=("constant", "most_frequent", "prior"),
    ),
    **listed("DummyRegressor", baselines.constant_regressor, "constant quantile strategy"),
    **_ISOTONIC,
    # Estimators made of others, each of which is held to its own list
    **listed("Bagging*", ensembles.bagging, _TREES | Parameters("bootstrap_features estimator")),
    **listed(
        "Stacking*",
        ensembles.stacking,
        "cv estimators final_estimator stack_method",
        passthrough=FLAG,
    ),
    **listed(
        "Voting*",
        ensembles.voting,
        "estimators flatten_transform",
        voting=("hard", "soft"),
        weights=ANY,
    ),
    **listed(
        "AdaBoostClassifier",
        ensembles.boosted_votes,
        "estimator learning_rate n_estimators",
        algorithm=("SAMME", "deprecated"),
    ),
    **listed(
        "AdaBoostRegressor", ensembles.boosted_median, "estimator learning_rate loss n_estimators"
    ),
    **listed(
        "RANSACRegressor",
        ensembles.best_consensus,
        """estimator is_data_valid is_model_valid loss max_skips max_trials min_samples
        residual_threshold stop_n_inliers stop_probability stop_score""",
    ),
    **listed("MultiOutputRegressor", ensembles.one_regressor_per_target, "estimator"),
    **listed("MultiOutputClassifier", multilabel.one_classifier_per_target, "estimator"),
    **listed(
        "ClassifierChain",
        multilabel.chain,
        "base_estimator cv estimator order",
        chain_method=("predict", "predict_proba", "decision_function"),
    ),
    **listed("RegressorChain", chains.regressor_chain, "base_estimator cv estimator order"),
    **listed(
        "RFE RFECV",
        wrappers.on_selected_columns,
        "cv estimator importance_getter min_features_to_select n_features_to_select scoring step",
    ),
    **listed(
        "SelfTrainingClassifier",
        wrappers.self_trained,
        "base_estimator criterion estimator k_best threshold",
    ),
    **listed("OneVsRestClassifier", multiclass.one_versus_rest, "estimator"),
    **listed("OneVsOneClassifier", multiclass.one_versus_one, "estimator"),
    **listed(
        "CalibratedClassifierCV",
        calibration.calibrated,
        "cv ensemble estimator",
        method=("isotonic", "sigmoid", "temperature"),
    ),
    **listed(
        "FixedThresholdClassifier",
        calibration.with_threshold,
        "estimator",
        pos_label=ANY,
        response_method=_RESPONSES,
        threshold=("auto", Real),
    ),
    **listed(
        "TunedThresholdClassifierCV",
        calibration.with_threshold,
        "cv estimator refit scoring store_cv_results thresholds",
        response_method=_RESPONSES,
    ),
    **listed(
        "TransformedTargetRegressor",
        transformed_target,
        "check_inverse func regressor",
        inverse_func=ANY,
        transformer=ANY,
    ),
}
