"""What has been released keeps working. The fixtures are never regenerated, only added to."""

import inspect
import json
import re
from dataclasses import asdict

import pytest

import invase_service
import invase_training
from invase_service import Explainer, plots
from invase_service.bundle.formats import FORMAT_VERSION
from invase_service.cli import main
from invase_service.server.settings import Settings
from tests.support import FIXTURES, edit_manifest, serving

SURFACE = FIXTURES / "public-surface.txt"
# Sentences may be put better in a later release.
WORDING = ("message", "text")


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    pairs = [leaves(item, f"{path}/{key}") for key, item in items if key not in WORDING]
    return {key: leaf for pair in pairs for key, leaf in pair.items()}


@pytest.mark.parametrize("format_version", range(1, FORMAT_VERSION + 1))
def test_each_format_has_fixtures(format_version):
    kinds = {folder.name for folder in (FIXTURES / f"format-{format_version}").iterdir()}
    assert kinds >= {"classification", "regression", "image"}


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_a_released_bundle_gives_the_answers_it_gave(folder):
    expected = json.loads((folder / "expected.json").read_text())
    options = expected.get("options", {"contributions": True})
    explanations = Explainer.load(folder).explain(expected["instances"], **options)
    actual = leaves([asdict(answer) for answer in explanations])
    expected = leaves(expected["explanations"])
    for key, value in expected.items():
        close = pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
        assert actual[key] == close, key


def test_a_bundle_without_a_report_gets_a_clear_answer(models):
    files = json.loads((models / "penguins/1/manifest.json").read_text())["files"]
    del files["report.html"]
    edit_manifest(models / "penguins/1", files=files)
    with serving(models) as server:
        response = server.get("/models/penguins/report")
    assert (response.status_code, "without a report" in response.json()["detail"]) == (404, True)


def signature_lines(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"python {name}({where}: {parameter.name}{default})"


def python_surface():
    yield from signature_lines("train", invase_training.train)
    for name in plots.__all__:
        yield from signature_lines(f"plots.{name}", getattr(plots, name))
    for name in invase_service.__all__:
        exported = getattr(invase_service, name)
        yield f"python {name}"
        if not issubclass(exported, Exception) and exported is not Explainer:
            yield from signature_lines(name, exported)
        for member, value in vars(exported).items():
            if not member.startswith("_"):
                yield f"python {name}.{member}"
                if isinstance(value, classmethod) or inspect.isfunction(value):
                    yield from signature_lines(f"{name}.{member}", getattr(exported, member))


def command_surface(capsys):
    commands = "train", "serve", "explain", "audit", "inspect", "promote", "reword", "replay"
    for command in commands:
        with pytest.raises(SystemExit):
            main([command, "--help"])
        usage = capsys.readouterr().out.split("\n\n")[0]
        yield f"command {command}"
        yield from (f"command {command} {flag}" for flag in re.findall(r"--[a-z-]+", usage))
    yield from (f"variable INVASE_{name.upper()}" for name in Settings.model_fields)


def http_surface(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"route {method} {path}"
            yield from (
                f"route {method} {path} {p['name']}" for p in operation.get("parameters", [])
            )
    for name, schema in document["components"]["schemas"].items():
        for field in schema.get("properties", {}):
            yield f"field {name}.{field}" + " required" * (field in schema.get("required", []))


def test_the_public_surface_is_the_listed_one(server, capsys):
    """Add a line when you add to it. Never remove or change one."""
    document = server.get("/openapi.json").json()
    surface = {*python_surface(), *command_surface(capsys), *http_surface(document)}
    assert sorted(surface) == SURFACE.read_text().splitlines()
