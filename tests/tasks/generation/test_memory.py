"""The limit holds, with the keys and values, the tokenizer and the grammar counted."""

import pandas as pd
import pytest

from onnxtransform import Generate, MemoryLimitError, OnnxTransformer
from tests.execution.test_text_and_category_memory import (
    assert_fits,
    assert_refused_for_a_limit_that_holds,
    large_tokenizer,
)
from tests.language_models import LanguageModel

pytestmark = pytest.mark.slow
# A token's keys and values take 8 KiB, so those of all 60 rows would take 100 MiB.
WIDE = LanguageModel(width=256, layers=4, vocabulary=30_000, end_bias=-99)
ROWS = "pd.DataFrame({'t': [f'{row} ' + 'x' * 200 for row in range(60)]})"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return WIDE.save(tmp_path_factory.mktemp("wide"))


@pytest.mark.parametrize(
    "asked", ["Generate(max_tokens=3, temperature=1)", "Generate({'sure': bool}, max_tokens=20)"]
)
def test_fewer_rows_are_live_where_memory_is_tight(folder, asked):
    assert_fits(folder, 96, ROWS, f"dict(inputs=Prompt('Say {{t}}'), outputs={asked})")


def test_a_long_table_takes_little_beyond_its_texts(tmp_path):
    folder = LanguageModel(width=8, wide=8, layers=1).save(tmp_path)
    rows = "pa.table({'t': [str(row) for row in range(100_000)]})"
    assert_fits(folder, 48, rows, "dict(outputs=Generate(max_tokens=1))")


def test_a_tokenizer_that_breaks_the_limit_is_refused_before_it_is_loaded(tmp_path):
    LanguageModel(vocabulary=200_000, width=4).save(tmp_path)
    (tmp_path / "tokenizer.json").write_text(large_tokenizer("bpe"), "utf-8")
    rows = "pd.DataFrame({'t': ['abc', 'bca']})"
    assert_refused_for_a_limit_that_holds(
        tmp_path, 48, rows, "dict(outputs=Generate(max_tokens=3))"
    )


def test_a_row_that_cannot_fit_is_refused_by_name(tmp_path):
    folder = LanguageModel(width=256, layers=4, positions=20_000).save(tmp_path)
    step = OnnxTransformer(folder, outputs=Generate(max_tokens=2), memory_limit="96MiB")
    step.fit(pd.DataFrame({"t": ["a"]}))
    with pytest.raises(MemoryLimitError, match="in row 1 of column 't'") as caught:
        step.transform(pd.DataFrame({"t": ["a", "x" * 15_000]}))
    assert (caught.value.row, caught.value.column) == (1, "t")
