"""Tell a booster's file by how it starts, since people give it any suffix."""

import codecs
import re

from onnxtransform import _native
from onnxtransform._model.boosters.saved import EXPORT_IT, Unreadable
from onnxtransform._model.boosters.xgboost_document import UBJSON

LIGHTGBM, XGBOOST = "LightGBM", "XGBoost"
_START_BYTES = 4096
_SAVE_IT = "save the model with save_model('model.{}'), and pass that file"
_LIGHTGBM = re.compile(rb"\s*tree\s+version=")
_XGBOOST = re.compile(rb'\s*\{.*"learner"', re.DOTALL)
_OTHERS = {
    rb'\s*\{.*"(tree_info|num_tree_per_iteration)"': (
        "it is the JSON of LightGBM's dump_model, which LightGBM itself cannot load",
        _SAVE_IT.format("txt"),
    ),
    rb'\s*(\[.*"nodeid\\?"|booster\[0\]:|0:(\[|leaf=))': (
        "it is from XGBoost's dump_model, which lacks the objective and the base score",
        _SAVE_IT.format("json"),
    ),
    # The names of the objective and the booster follow 136 bytes of settings.
    rb"(binf)?.{136}.\x00{7}\w+:[\w:]+.\x00{7}(gbtree|dart|gblinear)|bs64\t": (
        "it is in XGBoost's old binary format",
        "with a release of XGBoost before 3.1, " + _SAVE_IT.format("json"),
    ),
    rb'CBM1|\s*\{.*"(features_info|ctr_data|oblivious_trees)"': (
        "it is a model of CatBoost",
        EXPORT_IT,
    ),
    rb'\s*(\{\s*["}]|\[\s*[][{"\d])': (
        "it is JSON, but not what XGBoost's save_model writes, or only the start of that",
        "pass an .onnx file, or a model that XGBoost or LightGBM saved",
    ),
}


def library_of(file: _native.File) -> str | None:
    """Name the library that saved the file. Raise for its forms that cannot be read."""
    start = file.read(0, min(file.size, _START_BYTES)).removeprefix(codecs.BOM_UTF8)
    if _LIGHTGBM.match(start):
        return LIGHTGBM
    if UBJSON.match(start) or _XGBOOST.match(start):
        return XGBOOST
    for pattern, refusal in _OTHERS.items():
        if re.match(pattern, start, re.DOTALL):
            raise Unreadable(*refusal)
    return None
