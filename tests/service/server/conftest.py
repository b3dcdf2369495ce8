import shutil

import pytest

from tests.support import FIXTURES, serving


@pytest.fixture(scope="session")
def fixture_server(tmp_path_factory):
    """One server for the frozen bundles: `classification` (format 1), `regression` and `image`."""
    models = tmp_path_factory.mktemp("fixture-models")
    for fixture in ("format-1/classification", "format-2/regression", "format-2/image"):
        shutil.copytree(FIXTURES / fixture, models / fixture.split("/")[1])
    with serving(models) as server:
        yield server
