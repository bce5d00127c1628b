import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _seeded():
    """An estimator without a random_state draws from NumPy's global generator."""
    np.random.seed(0)
