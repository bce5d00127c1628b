"""The closed list of the steps of feature-engine."""

from numbers import Real

from onnxtransform._export.converters import composites
from onnxtransform._export.converters.entries import FLAG, Converter, Entry, listed, unlisted
from onnxtransform._export.converters.feature_engine import (
    bins,
    creation,
    datetimes,
    encoders,
    frames,
    imputers,
    numbers,
)
from onnxtransform._export.converters.refusals import declined
from onnxtransform._export.parameters import ANY, Parameters

_NULLS = Parameters(missing_values=("raise", "ignore"))
_CREATION = _NULLS | Parameters("new_variables_names", drop_original=FLAG)
_TREE = Parameters("cv param_grid scoring", precision=(None, int), regression=FLAG)
_ENCODERS = _NULLS | Parameters(ignore_format=FLAG, unseen=("ignore", "raise", "encode"))
_BINS = Parameters(precision=(int,), return_boundaries=FLAG, return_object=FLAG)
_DATES = _CREATION | Parameters(dayfirst=FLAG, yearfirst=FLAG, format=ANY, utc=(None, *FLAG))


def _full(names: str) -> str:
    return " ".join(f"feature_engine.{name}" for name in names.split())


def _listed(
    names: str,
    converter: Converter,
    shared: Parameters | str = "",
    /,
    **handled: tuple[object, ...],
) -> dict[str, Entry]:
    return listed(_full(names), converter, shared, variables=ANY, **handled)


PREDICTORS: dict[str, Entry] = listed(_full("Pipeline"), composites.pipeline, "memory", steps=ANY)
TRANSFORMERS: dict[str, Entry] = {
    **PREDICTORS,
    **_listed("SklearnTransformerWrapper", frames.wrapped, transformer=ANY),
    **_listed(
        "MatchVariables",
        frames.match_variables,
        _NULLS | Parameters("fill_value"),
        match_dtypes=(False,),
    ),
    **_listed(
        """DropFeatures DropConstantFeatures DropCorrelatedFeatures DropDuplicateFeatures
        DropHighPSIFeatures MRMR ProbeFeatureSelection RecursiveFeatureAddition
        RecursiveFeatureElimination SelectByInformationValue SelectByShuffling
        SelectBySingleFeaturePerformance SelectByTargetMeanPerformance SmartCorrelatedSelection""",
        frames.drop,
        """bins collective confirm_variables cut_off cv discrete_features distribution estimator
        features_to_drop groups max_features method min_pct_empty_bins missing_values n_categories
        n_neighbors n_probes p_value param_grid regression scoring selection_method split_col
        split_distinct split_frac strategy switch threshold""",
    ),
    # Missing values and categories
    **_listed(
        "ArbitraryNumberImputer EndTailImputer MeanMedianImputer",
        imputers.impute,
        "arbitrary_number fold imputation_method imputer_dict tail",
    ),
    **_listed(
        "CategoricalImputer",
        imputers.impute,
        "fill_value ignore_format",
        imputation_method=("missing", "frequent"),
        return_object=FLAG,
    ),
    **_listed("AddMissingIndicator", imputers.indicate_missing, "missing_only"),
    **_listed(
        "CountFrequencyEncoder DecisionTreeEncoder MeanEncoder OrdinalEncoder WoEEncoder",
        encoders.encode,
        _ENCODERS | _TREE | Parameters("encoding_method fill_value smoothing"),
    ),
    **_listed(
        "RareLabelEncoder",
        encoders.encode,
        _ENCODERS | Parameters("max_n_categories n_categories"),
        replace_with=(str, Real),
    ),
    **_listed(
        "OneHotEncoder",
        encoders.encode_one_hot,
        "drop_last drop_last_binary ignore_format top_categories",
    ),
    **_listed("MatchCategories", encoders.match_categories, _ENCODERS),
    # Numbers
    **_listed(
        "Winsorizer",
        numbers.cap,
        _NULLS | Parameters("capping_method fold"),
        add_indicators=FLAG,
        tail=("right", "left", "both"),
    ),
    **_listed(
        "ArbitraryOutlierCapper", numbers.cap, _NULLS, max_capping_dict=ANY, min_capping_dict=ANY
    ),
    **_listed("LogTransformer LogCpTransformer", numbers.logarithm, "C", base=("e", "10")),
    **_listed("PowerTransformer", numbers.power, exp=(Real,)),
    **_listed("ReciprocalTransformer", numbers.reciprocal),
    **_listed("ArcsinTransformer", numbers.arcsine),
    **_listed("ArcSinhTransformer", numbers.hyperbolic_arcsine, loc=(Real,), scale=(Real,)),
    **_listed("BoxCoxTransformer", numbers.box_cox),
    **_listed("YeoJohnsonTransformer", numbers.yeo_johnson),
    **_listed("MeanNormalizationScaler", numbers.normalize_mean),
    **_listed(
        "EqualFrequencyDiscretiser EqualWidthDiscretiser GeometricWidthDiscretiser",
        bins.discretise,
        _BINS | Parameters("bins q"),
    ),
    **_listed(
        "ArbitraryDiscretiser", bins.discretise, _BINS, binning_dict=ANY, errors=("ignore", "raise")
    ),
    **_listed(
        "DecisionTreeDiscretiser",
        bins.discretise,
        _TREE,
        bin_output=("prediction", "bin_number", "boundaries"),
    ),
    # New columns
    **_listed("MathFeatures", creation.aggregate, _CREATION, func=ANY),
    **_listed(
        "RelativeFeatures",
        creation.relate,
        _CREATION,
        fill_value=(None, Real),
        func=ANY,
        reference=ANY,
    ),
    **_listed("CyclicalFeatures", creation.cycles, "max_values", drop_original=FLAG),
    **_listed("DatetimeFeatures", datetimes.extract, _DATES, features_to_extract=ANY),
    **unlisted(_full("DatetimeOrdinal"), datetimes.ordinals),
    **_listed(
        "DatetimeSubtraction",
        datetimes.subtract,
        _DATES,
        output_unit=("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns"),
        reference=ANY,
    ),
    **declined(
        _full("DropMissingData OutlierTrimmer"),
        "it drops rows, and a graph gives a result for each",
        "drop those rows before the pipeline",
    ),
    **declined(
        _full("RandomSampleImputer"),
        "it draws random values",
        "use a MeanMedianImputer or a CategoricalImputer in its place",
    ),
    **declined(
        _full("ExpandingWindowFeatures LagFeatures WindowFeatures"),
        "its result for a row depends on other rows",
        "compute those columns before the pipeline",
    ),
    **declined(
        _full("StringSimilarityEncoder"),
        "it compares the characters of texts, and so is no lookup table",
        "use a OneHotEncoder in its place",
    ),
}
