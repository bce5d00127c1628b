"""The shell scores a table with a file that LightGBM or XGBoost saved."""

import pandas as pd
import pytest

from tests.boosters import (
    assert_same,
    customers,
    labels_for,
    predictions,
    train_lightgbm,
    train_xgboost,
)
from tests.test_startup import COMMAND, NOT_FOR_THE_SHELL, imported_by


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "objective", "name", "columns"),
    [
        (train_lightgbm, "binary", "model.txt", ["label", "probabilities_0", "probabilities_1"]),
        (train_xgboost, "reg:squarederror", "model.ubj", ["prediction"]),
    ],
)
def test_a_run_needs_neither_library_nor_pandas(train, objective, name, columns, tmp_path):
    X, signal = customers()
    (booster := train(X, labels_for(signal, 2), objective=objective)).save_model(tmp_path / name)
    X.astype({"score": float}).to_csv(source := tmp_path / "in.csv", index=False)
    modules = imported_by(COMMAND, "run", tmp_path / name, source, tmp_path / "out.csv")
    assert not modules & {*NOT_FOR_THE_SHELL, "lightgbm", "xgboost"}
    result = pd.read_csv(tmp_path / "out.csv")
    assert result.columns.tolist() == columns
    assert_same(result[columns[-1]], predictions(booster, X))
