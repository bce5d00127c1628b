"""The closed lists of the three boosters' parameters.

Nearly all only steer training. What they leave in the saved model, such as the objective, the
weights of dart or the kind of leaf, is held to the lists in its reader.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

from onnxtransform._core.errors import short
from onnxtransform._export.parameters import Parameters
from onnxtransform._export.step import Declined
from onnxtransform._model.boosters import saved

# Programs often still pass these. Each library has dropped them, or takes them only in fit.
_IGNORED = Parameters("""
    base_margin early_stopping_rounds eval_metric gpu_id n_gpus predictor silent use_label_encoder
    verbose verbose_eval
""")
LIGHTGBM = _IGNORED | Parameters(
    """
    class_weight importance_type

    alpha auc_mu_weights bagging_by_query bagging_fraction bagging_freq bagging_seed
    bin_construct_sample_cnt boost_from_average boosting cat_l2 cat_smooth categorical_feature
    cegb_penalty_feature_coupled cegb_penalty_feature_lazy cegb_penalty_split cegb_tradeoff
    data_random_seed data_sample_strategy deterministic drop_rate drop_seed early_stopping_min_delta
    early_stopping_round enable_bundle eval_at extra_seed extra_trees fair_c feature_contri
    feature_fraction feature_fraction_bynode feature_fraction_seed feature_pre_filter
    first_metric_only forcedbins_filename forcedsplits_filename interaction_constraints
    is_enable_sparse is_provide_training_metric is_unbalance label_gain lambda_l1 lambda_l2
    lambdarank_norm lambdarank_position_bias_regularization lambdarank_truncation_level
    learning_rate linear_lambda linear_tree max_bin max_bin_by_feature max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_drop metric metric_freq min_data_in_bin
    min_data_in_leaf min_data_per_group min_gain_to_split min_sum_hessian_in_leaf
    monotone_constraints monotone_constraints_method monotone_penalty multi_error_top_k
    neg_bagging_fraction num_class num_grad_quant_bins num_iterations num_leaves objective
    objective_seed other_rate path_smooth poisson_max_delta_step pos_bagging_fraction
    quant_train_renew_leaf refit_decay_rate reg_sqrt scale_pos_weight seed sigmoid skip_drop
    stochastic_rounding top_k top_rate tweedie_variance_power uniform_drop use_missing
    use_quantized_grad xgboost_dart_mode zero_as_missing

    device_type force_col_wise force_row_wise gpu_device_id gpu_device_id_list gpu_platform_id
    gpu_use_dp histogram_pool_size local_listen_port machine_list_filename machines num_gpu
    num_machines num_threads pre_partition time_out tree_learner verbosity

    config convert_model convert_model_language data group_column header ignore_column input_model
    label_column output_model output_result parser_config_file precise_float_parser save_binary
    saved_feature_importance_type snapshot_freq task two_round valid weight_column

    num_iteration_predict pred_early_stop_freq pred_early_stop_margin predict_contrib
    predict_disable_shape_check predict_leaf_index predict_raw_score start_iteration_predict
    """,
    pred_early_stop=(False, "false"),
)
"""These are main names, in groups: the wrapper's, training, hardware, files, and those of
prediction that the wrapper overrides."""
XGBOOST = _IGNORED | Parameters(
    """
    callbacks enable_categorical feature_types feature_weights importance_type n_estimators

    aft_loss_distribution aft_loss_distribution_scale alpha base_score boost_from_average booster
    colsample_bylevel colsample_bynode colsample_bytree default_direction eta expectile_alpha gamma
    grow_policy huber_slope interaction_constraints lambda lambdarank_bias_norm
    lambdarank_normalization lambdarank_num_pair_per_sample lambdarank_pair_method
    lambdarank_score_normalization lambdarank_unbiased learning_rate max_bin max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight min_split_loss
    monotone_constraints multi_strategy ndcg_exp_gain normalize_type num_class num_feature
    num_parallel_tree num_target objective one_drop opt_dense_col process_type quantile_alpha
    random_state rate_drop refresh_leaf reg_alpha reg_lambda rng_state sample_type sampling_method
    scale_pos_weight seed seed_per_iteration sketch_ratio skip_drop sparse_threshold subsample
    tree_method tweedie_variance_power updater updater_seq
    feature_selector tolerance top_k

    cache_opt debug_synchronize device disable_default_eval_metric extmem_single_page
    fail_on_invalid_gpu_id max_cached_hist_node n_jobs nthread validate_parameters verbosity
    """,
    missing=(Real,),
)
"""The names are in groups: the wrapper's, training, and hardware and logging."""
CATBOOST = Parameters("""
    allow_const_label approx_on_full_history auto_class_weights bagging_temperature
    best_model_min_trees boost_from_average boosting_type bootstrap_type border_count callback
    class_names class_weights classes_count colsample_bylevel custom_loss custom_metric depth
    diffusion_temperature early_stopping_rounds eta eval_fraction eval_metric feature_border_type
    feature_weights first_feature_use_penalties fixed_binary_splits fold_len_multiplier
    fold_permutation_block grow_policy has_time ignored_features input_borders iterations
    l2_leaf_reg langevin leaf_estimation_backtracking leaf_estimation_iterations
    leaf_estimation_method learning_rate loss_function max_bin max_depth max_leaves
    min_child_samples min_data_in_leaf model_shrink_mode model_shrink_rate model_size_reg
    monotone_constraints mvs_reg n_estimators nan_mode num_boost_round num_leaves num_trees
    objective od_pval od_type od_wait penalties_coefficient per_float_feature_quantization
    per_object_feature_penalties posterior_sampling random_score_type random_seed random_state
    random_strength reg_lambda rsm sampling_frequency sampling_unit scale_pos_weight score_function
    sparse_features_conflict_fraction subsample target_border use_best_model

    cat_features combinations_ctr counter_calc_method ctr_description ctr_history_unit
    ctr_leaf_count_limit ctr_target_border_count dictionaries embedding_features feature_calcers
    final_ctr_computation_mode max_ctr_complexity one_hot_max_size per_feature_ctr simple_ctr
    store_all_simple_ctr text_features text_processing tokenizers

    allow_writing_files data_partition dev_efb_max_buckets dev_score_calc_obj_block_size
    device_config devices gpu_cat_features_storage gpu_ram_part logging_level metadata metric_period
    name output_borders pinned_memory_size save_snapshot silent snapshot_file snapshot_interval
    task_type thread_count train_dir used_ram_limit verbose
""")
"""The names are in groups: training, features that are not numbers, and hardware and logging."""


def check_parameters(model: Any, listed: Parameters, main_name: Callable[[str], str] = str) -> None:
    """The boosters take any keyword, and read None as a parameter that is not set."""
    for name, value in model.get_params(deep=False).items():
        if value is None:
            continue
        if main_name(name) not in listed:
            raise Declined(
                f"its parameter {name}={short(value)} is not known to to_onnx",
                f"unset it with set_params({name}=None) if it does not act on predictions",
            )
        listed.check({main_name(name): value})


def check_booster(booster: Any, library: str) -> None:
    if type(booster).predict is not sys.modules[library].Booster.predict:
        raise Declined(f"{type(booster).__name__} has its own predict, in place of the Booster's")


@contextlib.contextmanager
def declining() -> Iterator[None]:
    """Decline a step whose saved model its reader refuses."""
    try:
        yield
    except saved.Unreadable as error:
        raise Declined(error.reason, error.hint) from None


check_keys = declining()(saved.check_keys)
