import numpy as np

from onnxtransform import ExecutionError
from onnxtransform._tasks.generation.results import Results


def test_rows_come_in_any_order_and_copies_share_a_result_or_an_error():
    results, error = Results(2000), ExecutionError("It was cut.", "allow more.")
    for row, result in {1999: b"last", 3: error, 0: b"", 4: None}.items():
        results.put(row, result)
    results.add_bytes(np.array([2, 1]), [b"two", b"1"])
    results.copy(np.array([5, 6, 7]), np.array([2, 3, 4]))
    first = [b"", b"1", b"two", None, None, b"two", None, None]
    assert (results[:8], results[-1]) == (first, b"last")
    assert list(results) == [*first, *[None] * 1991, b"last"]
    assert results.failures() == {3: error, 6: error}
