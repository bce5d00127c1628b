"""The closed list of the steps of category_encoders."""

from numbers import Real

from onnxtransform._export.converters.category_encoders import tables
from onnxtransform._export.converters.entries import FLAG, Converter, Entry, listed
from onnxtransform._export.converters.refusals import declined
from onnxtransform._export.parameters import ANY, Parameters

_UNKNOWN = ("value", "return_nan", "error")
_ALL = Parameters(
    "combine_min_nan_groups min_group_name min_group_size",
    cols=ANY,
    drop_invariant=FLAG,
    return_df=FLAG,
    handle_missing=(*_UNKNOWN, Real),
    handle_unknown=(*_UNKNOWN, Real),
)
_COLUMNS = _ALL | Parameters(
    "base mapping use_cat_names",
    handle_missing=(*_UNKNOWN, "ignore", "indicator", Real),
    handle_unknown=(*_UNKNOWN, "indicator", Real),
)
# These add their noise only where they are given the target, which is in training.
_TARGETS = _ALL | Parameters(
    """a binomial_target hierarchy keep_components m min_samples_leaf model quantile randomized
    regularization sigma smoothing""",
    composite_cols=(None, []),
)


def _listed(
    names: str, converter: Converter, parameters: Parameters | str, **handled: tuple[object, ...]
) -> dict[str, Entry]:
    full = " ".join(f"category_encoders.{name}" for name in names.split())
    return listed(full, converter, parameters, **handled)


TRANSFORMERS: dict[str, Entry] = {
    **_listed("OrdinalEncoder", tables.encode_ordinal, _ALL | Parameters("index_start mapping")),
    **_listed(
        """OneHotEncoder BaseNEncoder BinaryEncoder GrayEncoder RankHotEncoder
        BackwardDifferenceEncoder HelmertEncoder PolynomialEncoder SumEncoder""",
        tables.encode,
        _COLUMNS,
    ),
    **_listed(
        "CountEncoder",
        tables.encode,
        _ALL | Parameters("normalize"),
        handle_missing=(*_UNKNOWN, dict),
        handle_unknown=(*_UNKNOWN, int, dict),
    ),
    **_listed(
        """TargetEncoder CountTargetEncoder GLMMEncoder JamesSteinEncoder LeaveOneOutEncoder
        MEstimateEncoder QuantileEncoder WOEEncoder""",
        tables.encode,
        _TARGETS,
    ),
    **_listed("CatBoostEncoder", tables.encode_catboost, _TARGETS),
    **_listed("SummaryEncoder", tables.summarize, _ALL | Parameters("m quantiles")),
    **_listed("NestedCVWrapper", tables.nested, "cv shuffle", feature_encoder=ANY),
    **_listed("PolynomialWrapper", tables.one_for_each_class, "", feature_encoder=ANY),
    **declined(
        "category_encoders.HashingEncoder",
        "standard ONNX cannot compute its hash of a category",
        "use a BinaryEncoder or a CountEncoder in its place",
    ),
    **declined(
        "category_encoders.MultiHotEncoder",
        "it splits each text into items, and so is no lookup table",
        "use a CountVectorizer(binary=True) in its place",
    ),
}
PREDICTORS: dict[str, Entry] = {}
