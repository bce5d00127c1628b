"""What CSV cannot hold."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxtransform._cli.main import main
from tests.helpers import identity, save


@pytest.mark.parametrize(("cell", "can_be_flat"), [([{"start": 1}], False), ([1.0], True)])
def test_only_what_can_be_flat_is_told_to_be(tmp_path, capsys, cell, can_be_flat):
    pq.write_table(pa.table({"x": [1.0], "k": [cell]}), source := tmp_path / "in.parquet")
    files = save(identity("float[N,1]"), tmp_path / "m.onnx"), source, tmp_path / "out.csv"
    assert main(["run", *map(str, files), "--keep", "k"]) == 1
    said = capsys.readouterr().err
    assert ".parquet or .arrow" in said and ("--layout flat" in said) == can_be_flat
