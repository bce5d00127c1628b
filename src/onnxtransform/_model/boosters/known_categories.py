"""The categories that a booster knows in a column whose numbers it takes as their codes."""

from onnxtransform._model.boosters.lightgbm import LightGBMModel
from onnxtransform._model.boosters.saved import Categories, numbers
from onnxtransform._model.boosters.xgboost import XGBoostModel
from onnxtransform._model.categories import Cell, KnownCategories, Lookup


def lightgbm_codes(model: LightGBMModel) -> dict[int, list[int]]:
    """Give the codes by the position of their column. LightGBM leaves out the rarest ones."""
    return {
        place: [
            int(code) for code in numbers("feature_infos", saved.split(":")) if 0 <= code < 2**31
        ]
        for place, saved in enumerate(model.ranges)
        if saved != "none" and not saved.startswith("[")
    }


def xgboost_code_columns(model: XGBoostModel) -> list[int]:
    """XGBoost keeps no list of the codes that such a column had."""
    types = model.learner.get("feature_types")
    listed = types[: model.width] if isinstance(types, list) else []
    return [place for place, each in enumerate(listed) if isinstance(each, str) and each == "c"]


def categories_of_file(
    model: LightGBMModel | XGBoostModel, named: dict[int, Categories], inputs: list[str]
) -> KnownCategories:
    """``inputs`` are the graph's: one for each column, or one for all."""

    def cells(place: int) -> tuple[Cell]:
        return ((inputs[place], 0) if inputs[1:] else (inputs[0], place),)

    if isinstance(model, LightGBMModel):
        codes = lightgbm_codes(model).items()
        lookups = {place: Lookup(cells(place), own, as_codes=True) for place, own in codes}
    else:
        lookups = {p: Lookup(cells(p), [], complete=False) for p in xgboost_code_columns(model)}
    lookups |= {place: Lookup(cells(place), own.values) for place, own in named.items()}
    return KnownCategories([*lookups.values()])
