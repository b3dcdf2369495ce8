import gc
import shutil

import pytest
from hypothesis import settings

from invase_service import Explainer
from invase_service.cli import main
from tests.reviews import reviews, tiny_encoder
from tests.support import DEMO, serving

# The imported libraries hold millions of objects, which make each collection slow.
gc.set_threshold(100_000)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()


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


@pytest.fixture(scope="session")
def text_folder(tmp_path_factory):
    """It holds `encoder`, and `models/reviews`, which the command trained on `reviews.csv`."""
    root = tmp_path_factory.mktemp("text")
    reviews(700).drop(columns="verdict").to_csv(root / "reviews.csv", index=False)
    options = ["--text", "review", "--target", "mood", "--backbone", tiny_encoder(root / "encoder")]
    main([*map(str, ["train", root / "reviews.csv", *options, "--out", root / "models/reviews"])])
    return root
