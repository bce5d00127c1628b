import pytest

from onnxtransform import OnnxTransformError
from onnxtransform._core.byte_sizes import parse_bytes


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("256MiB", 268_435_456),
        ("2GB", 2_000_000_000),
        (" 1.5 kib ", 1536),
        ("100", 100),
        (7, 7),
        (1e6, 1_000_000),
    ],
)
def test_sizes(size, expected):
    assert parse_bytes(size) == expected


@pytest.mark.parametrize("size", ["", "lots", "1,5GB", "2G", "-1MB", 0, True, float("inf"), [1]])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(OnnxTransformError, match="256MiB"):
        parse_bytes(size)


def test_a_size_of_many_digits_is_exact():
    assert parse_bytes("9" * 20 + "TiB") == (10**20 - 1) * 2**40
