import os
import re
import resource
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from invase_service.bundle.folder import read_bundle
from invase_service.bundle.publish import publish
from invase_service.cli import main
from invase_service.errors import WriteError
from invase_service.runtime.atomic_write import atomic_write
from tests.support import DEMO, random_penguins

COMMANDS = [
    "explain model rows.csv --out out.csv",
    "explain model rows.csv --out out.jsonl",
    "explain model rows.csv --out out.parquet",
    "explain model rows.csv --out out.xlsx",
    "audit model rows.csv --report out.html",
    "inspect model --report out.html",
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(DEMO, tmp_path / "model")
    pd.DataFrame(random_penguins(60)).to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.chdir(tmp_path)
    # A full disk would truncate the bytecode of a module that is imported meanwhile.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@contextmanager
def full_disk():
    before, limits = set(Path().rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert set(Path().rglob("*")) == before


def error_of(command, capsys):
    assert main(command.split()) == 1
    [error] = re.findall("invase: .*", capsys.readouterr().err)
    return error


@pytest.mark.parametrize("command", [*COMMANDS, "promote model 1"])
def test_a_full_disk_names_the_output(command, capsys):
    # These write files of their own when first imported.
    import joblib  # noqa: F401
    import matplotlib.font_manager  # noqa: F401

    path = "model/promoted.json" if "promote" in command else command.split()[-1]
    if path.endswith(".xlsx"):
        path = f"the temporary copy of {path} in {tempfile.gettempdir()}"
    with full_disk():
        error = error_of(command, capsys)
    assert error == f"invase: Cannot write {path}: File too large."


@pytest.mark.parametrize("command", COMMANDS)
def test_a_folder_that_cannot_be_made_names_the_output(command, capsys):
    command = command.replace(" out.", " rows.csv/out.")
    path = command.split()[-1]
    assert error_of(command, capsys) == f"invase: Cannot write {path}: Not a directory."


def test_a_read_only_folder_names_the_output():
    Path("locked").mkdir(0o555)
    user = os.geteuid()
    # Root may write anywhere.
    os.seteuid(user or 65534)
    try:
        with pytest.raises(WriteError) as error, atomic_write(Path("locked/out.csv")):
            pass
    finally:
        os.seteuid(user)
    assert str(error.value) == "Cannot write locked/out.csv: Permission denied."


def test_a_full_disk_names_the_model_being_published():
    bundle = read_bundle(DEMO / "1")
    with full_disk(), pytest.raises(WriteError, match=r"^Cannot write model: File too large\.$"):
        publish(Path("model"), bundle.manifest, bundle.files)


@pytest.mark.parametrize("command", ["explain model rows.csv", "inspect model --json"])
def test_a_full_disk_names_the_standard_output(command, capsys):
    with open("redirected", "w") as file, full_disk(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        error = error_of(command, capsys)
    assert error == "invase: Cannot write the standard output: File too large."


def test_an_error_in_reading_is_not_blamed_on_the_output():
    with pytest.raises(FileNotFoundError, match="absent"), atomic_write(Path("out.csv")):
        Path("absent").read_bytes()
