"""The closed list of the steps of skrub."""

import functools

from onnxtransform._export.converters.entries import FLAG, Entry, listed, unlisted
from onnxtransform._export.converters.skrub import (
    categories,
    cleaning,
    datetimes,
    floats,
    frames,
    squashing,
    string_encoder,
)
from onnxtransform._export.parameters import ANY

_DROPPING = "drop_if_constant drop_if_unique drop_null_fraction"
_CLEANING = f"{_DROPPING} datetime_format null_strings"
_RESOLUTIONS = "year month day hour minute second microsecond nanosecond"
_APPLYING = "allow_reject cols rename_columns transformer"


def _declined(names: str, reason: str) -> dict[str, Entry]:
    return unlisted(names, functools.partial(categories.decline, reason))


TRANSFORMERS: dict[str, Entry] = {
    # Tables. Their parameters choose the inner steps, each of which has its own entry.
    **listed(
        "skrub.TableVectorizer",
        frames.column_by_column,
        f"{_CLEANING} cardinality_threshold datetime high_cardinality low_cardinality numeric "
        "specific_transformers",
    ),
    **listed(
        "skrub.Cleaner",
        frames.column_by_column,
        f"{_CLEANING} cast_to_float32 cast_to_str parse_numbers",
    ),
    **listed(
        "skrub.ApplyToCols", frames.apply_to_columns, f"{_APPLYING} exclude_cols keep_original"
    ),
    **listed("skrub.ApplyToEachCol", frames.apply_to_each_column, _APPLYING, keep_original=FLAG),
    **listed("skrub.ApplyToSubFrame", frames.apply_to_some_columns, _APPLYING, keep_original=FLAG),
    **listed("skrub.SelectCols skrub.DropCols", frames.choose_columns, "cols"),
    **listed("skrub.DropSimilar", frames.choose_columns, "threshold"),
    **listed("skrub.Drop skrub.PassThrough", frames.keep_or_drop),
    **listed("skrub.DropUninformative", frames.keep_or_drop, _DROPPING),
    # Cleaning
    **listed("skrub.CleanNullStrings", cleaning.clean_null_strings, "null_strings"),
    **listed("skrub.CleanCategories", cleaning.to_strings),
    **listed("skrub.ToStr", cleaning.to_strings, "convert_category"),
    **listed("skrub.ToCategorical", cleaning.to_categorical, "accept_int"),
    **listed("skrub.ToFloat", floats.to_float, decimal=ANY, parentheses=FLAG, thousand=ANY),
    **listed("skrub.ToDatetime", datetimes.to_datetime, "format"),
    **listed("skrub.DurationToFloat", datetimes.duration_to_float),
    # Encoders and scalers
    **listed(
        "skrub.DatetimeEncoder",
        datetimes.encode_datetime,
        add_day_of_year=FLAG,
        add_total_seconds=FLAG,
        add_weekday=FLAG,
        periodic_encoding=(None, "circular", "spline"),
        resolution=(None, *_RESOLUTIONS.split()),
    ),
    **listed(
        "skrub.StringEncoder",
        string_encoder.encode_strings,
        "n_components ngram_range stop_words vocabulary",
        analyzer=("char_wb", "char", "word"),
        vectorizer=("tfidf",),
    ),
    **listed("skrub.CatEncoder", categories.encode_categories, "max_categories"),
    **listed("skrub.SquashingScaler", squashing.squash, "quantile_range", max_absolute_value=ANY),
    **_declined("skrub.GapEncoder", "it fits each string's topics anew, until they settle"),
    **_declined("skrub.MinHashEncoder", "no standard operator hashes a string"),
    **_declined("skrub.SimilarityEncoder", "no converter compares strings as it does"),
    **_declined("skrub.LLMEncoder skrub.TextEncoder", "it runs a language model of its own"),
}
PREDICTORS: dict[str, Entry] = {}
