"""The README's commands, as printed but for the port."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import BIN, ENVIRONMENT, ROOT, free_port, run, simple_frame, wait_for
from tests.test_promises import leaves

README = (ROOT / "README.md").read_text()
COMMANDS = [
    command
    for block in re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
    for command in re.split(r"\n(?=\S)", block.strip())
]


def command_with(words):
    [command] = [command for command in COMMANDS if words in command]
    return command.replace(".venv/bin", str(BIN))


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
        reply = run("sh", "-c", command_with("curl").replace("8000", str(port))).stdout
    printed = leaves(json.loads(re.search(r"```json\n(.*?)```", README, re.DOTALL)[1]))
    rounded = {
        k: pytest.approx(v, abs=0.006) if type(v) is float else v for k, v in printed.items()
    }
    assert leaves(json.loads(reply)) == rounded


def test_your_own_table(tmp_path):
    simple_frame(100).rename(columns={"y": "Churn"}).to_csv(tmp_path / "churn.csv", index=False)
    subprocess.run(command_with("invase train"), shell=True, cwd=tmp_path, check=True)
    with listening(command_with("invase serve"), tmp_path, "INVASE_PORT") as port:
        assert '"signal"' in run("curl", f"127.0.0.1:{port}/models/churn").stdout


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
