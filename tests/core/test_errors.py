import pickle

from onnxtransform._core.errors import CastError, MemoryLimitError, map_rows, renumber, short
from onnxtransform._core.message import row_named


def test_rows_are_renumbered_wherever_they_stand_and_text_like_them_is_not():
    error = CastError(
        f"{short('in row 3, ')} is in " + row_named(3) + ".", "drop " + row_named(3) + "."
    )
    renumber(error, 100)
    assert (str(error), error.row) == ("'in row 3, ' is in row 103.\nHint: drop row 103.", 103)


def test_an_error_keeps_its_row_and_column_through_a_pickle():
    error = pickle.loads(pickle.dumps(MemoryLimitError("See " + row_named(1) + ".", column="a")))
    renumber(error, 5, "partition 2")
    error = pickle.loads(pickle.dumps(error))
    assert (error.args, error.row, error.column) == (("See row 6 of partition 2.",), 6, "a")


def test_an_error_about_two_rows_has_both_mapped_to_the_table_that_they_came_from():
    error = CastError("Between " + row_named(0) + " and " + row_named(2) + ".")
    map_rows(error, [7, 7, 40].__getitem__)
    assert (str(error), error.row) == ("Between row 7 and row 40.", None)
