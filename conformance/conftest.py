import functools
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _seeded():
    """An estimator without a random_state draws from NumPy's global generator."""
    np.random.seed(0)


@pytest.fixture(scope="session")
def generator(tmp_path_factory, worker_id):
    """Give the model, the tokenizer and the converted folder of an architecture.

    Each call loads the model anew, since tests change its settings.
    The folder that ``TINY_GENERATORS`` names keeps the conversions from run to run.
    """
    from conformance.tiny_generators import generator_in

    own = tmp_path_factory.getbasetemp()
    store = os.environ.get("TINY_GENERATORS") or (own if worker_id == "master" else own.parent)
    return functools.partial(generator_in, Path(store))
