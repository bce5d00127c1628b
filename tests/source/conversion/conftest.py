import pytest

from tests.source.conversion.checkpoints import stand_in


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Conversions go through the stand-in, into this cache."""
    stand_in(monkeypatch.setattr)
    (tmp_path / "runs.log").touch()
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "runs.log"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "onnxtransform" / "converted"
