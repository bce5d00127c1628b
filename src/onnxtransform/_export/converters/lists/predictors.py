"""The closed list of the predictors that can be exported."""

from numbers import Real

from onnxtransform._export.converters import (
    baselines,
    calibration,
    chains,
    clusters,
    dense_layers,
    ensembles,
    forests,
    kernels,
    linear,
    multiclass,
    multilabel,
    neighbors,
    projections,
    wrappers,
)
from onnxtransform._export.converters.catboost_models.estimators import catboost
from onnxtransform._export.converters.entries import FLAG, Entry, listed, unlisted
from onnxtransform._export.converters.histograms import hist_gradient_boosting
from onnxtransform._export.converters.lightgbm import lightgbm
from onnxtransform._export.converters.likelihoods import gaussian_bayes
from onnxtransform._export.converters.lists.shared import (
    BIRCH,
    COMPOSITES,
    DISCRIMINANTS,
    DISTANCES,
    ISOTONIC,
    KERNELS,
    LATENT,
    MEANS,
    NEIGHBOURS,
    TREES,
    VOTES,
)
from onnxtransform._export.converters.processes import gaussian_process
from onnxtransform._export.converters.radius import vote_within_radius
from onnxtransform._export.converters.targets import transformed_target
from onnxtransform._export.converters.xgboost import xgboost
from onnxtransform._export.parameters import ANY, Parameters

_RESPONSES = ("auto", "predict_proba", "decision_function")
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
_BAYES = Parameters("alpha class_prior fit_prior force_alpha min_categories norm")

PREDICTORS: dict[str, Entry] = {
    **COMPOSITES,
    # Trees
    **listed("DecisionTree* ExtraTree* RandomForest* ExtraTrees*", forests.forest, TREES),
    **listed("IsolationForest", forests.isolation_forest, TREES | Parameters("contamination")),
    **listed(
        "GradientBoosting*",
        forests.gradient_boosting,
        TREES | _STOPPING | Parameters("alpha subsample"),
        init=(None, "zero"),
        learning_rate=ANY,
        loss=("log_loss", "exponential", "squared_error", "absolute_error", "huber", "quantile"),
    ),
    **listed(
        "HistGradientBoosting*",
        hist_gradient_boosting,
        TREES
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
    **listed("CCA PLSCanonical PLSRegression", projections.latent_regressor, LATENT),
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
        DISCRIMINANTS | Parameters("solver"),
    ),
    **listed(
        "QuadraticDiscriminantAnalysis",
        linear.quadratic_discriminant,
        DISCRIMINANTS | Parameters("solver"),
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
    **listed("KNeighbors*", neighbors.vote, NEIGHBOURS, weights=VOTES),
    **listed(
        "RadiusNeighbors*",
        vote_within_radius,
        DISTANCES,
        outlier_label=ANY,
        radius=ANY,
        weights=VOTES,
    ),
    **listed(
        "NearestCentroid",
        clusters.nearest_centroid,
        "priors shrink_threshold",
        metric=("euclidean",),
    ),
    **listed("KernelRidge", kernels.kernel_ridge, KERNELS | Parameters("alpha")),
    **listed(
        "LocalOutlierFactor",
        neighbors.local_outliers,
        NEIGHBOURS | Parameters("contamination"),
        novelty=(True,),
    ),
    # Clusters and densities
    **listed("KMeans MiniBatchKMeans", clusters.nearest_cluster, MEANS),
    **listed("Birch", clusters.nearest_cluster, BIRCH),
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
    **ISOTONIC,
    # Estimators made of others, each of which is held to its own list
    **listed("Bagging*", ensembles.bagging, TREES | Parameters("bootstrap_features estimator")),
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
