import pytest

from tests.support import run


def test_no_generated_request_gets_a_500(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = [
        "--checks",
        checks,
        "--seed",
        1,
        "--max-examples",
        15,
        "--phases",
        "examples,fuzzing",
    ]
    result = run("schemathesis", "run", f"{server.url}/openapi.json", *options)
    assert result.returncode == 0, result.stdout[-4000:]


@pytest.mark.parametrize("path", ["/nowhere", "/models/%00", "/models/..%2f..", "/docs-assets/%00"])
def test_odd_paths_are_not_found(server, path):
    assert server.get(path).status_code == 404
