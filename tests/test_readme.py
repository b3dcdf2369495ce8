"""The commands of the README and the tutorial, as printed but for the port and the effort."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

import invase_service
from tests.support import ENVIRONMENT, ROOT, free_port, run, wait_for
from tests.test_promises import leaves

README = (ROOT / "README.md").read_text()
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def command_with(words):
    commands = re.split(r"\n(?=\S)", "".join(blocks(README, "sh")))
    [command] = [command for command in commands if words in command]
    return command


@contextmanager
def listening(command, folder, variable):
    port = free_port()
    environment = ENVIRONMENT | {variable: str(port)}
    with subprocess.Popen(
        command, shell=True, cwd=folder, env=environment, process_group=0
    ) as shell:
        try:
            wait_for(
                lambda: run("curl", "-f", f"127.0.0.1:{port}/health/ready").returncode == 0, 180
            )
            yield port
        finally:
            os.killpg(shell.pid, signal.SIGTERM)


def test_make_run_answers_the_request_as_printed():
    with listening(command_with("make run"), ROOT, "PORT") as port:
        response = run("sh", "-c", command_with("curl").replace("8000", str(port))).stdout
    printed = leaves(json.loads(blocks(README, "json")[0]))
    rounded = {
        k: pytest.approx(v, abs=0.006) if type(v) is float else v for k, v in printed.items()
    }
    # The README leaves some fields out.
    assert {k: v for k, v in leaves(json.loads(response)).items() if k in printed} == rounded


def test_the_tutorial_leads_from_a_csv_to_a_response(tmp_path):
    def output(command):
        return subprocess.check_output(
            command, shell=True, cwd=tmp_path, env=ENVIRONMENT, stderr=subprocess.STDOUT, text=True
        )

    _install, get_csv, train, serve, ask, ask_why = blocks(TUTORIAL, "sh")
    first_rows, columns, audit = blocks(TUTORIAL, "text")
    assert output(get_csv) == first_rows
    training = output(f"{train.strip()} --effort 0.05")
    assert columns in training
    assert audit.splitlines()[0] in training
    with listening(serve, tmp_path, "INVASE_PORT") as port:
        response = json.loads(run("sh", "-c", ask.replace("8000", str(port))).stdout)
        why = json.loads(run("sh", "-c", ask_why.replace("8000", str(port))).stdout)
    got, shown = why["explanations"][0]["reasons"], json.loads(blocks(TUTORIAL, "json")[1])
    assert (got.keys(), got["toward"]) == (shown.keys(), shown["toward"])
    # So short a training selects other features, but knows these penguins.
    printed = json.loads(blocks(TUTORIAL, "json")[0])
    for got, shown in zip(response["explanations"], printed["explanations"], strict=True):
        assert got.keys() == shown.keys()
        assert got["masked_prediction"]["label"] == shown["masked_prediction"]["label"]


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_api_reference_lists_every_exported_name():
    page = (ROOT / "docs/reference/python.md").read_text()
    listed = re.findall(r"^::: invase_service\.(\w+)$", page, re.MULTILINE)
    assert set(listed) == {*invase_service.__all__, "plots"}
