import shutil

import pytest
from hypothesis import settings

from invase_service import Explainer
from tests.support import DEMO, serving

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def demo():
    return Explainer.load(DEMO)


@pytest.fixture(scope="session")
def server():
    with serving() as running:
        yield running


@pytest.fixture
def models(tmp_path):
    """A folder of models that a test may change, holding the demo."""
    shutil.copytree(DEMO, tmp_path / "models/penguins")
    return tmp_path / "models"
