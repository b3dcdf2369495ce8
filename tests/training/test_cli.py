import shutil
import signal
import sys
from contextlib import nullcontext

import pytest
import torch

from invase_service import Explainer
from invase_service.bundle.folder import read_bundle, versions
from invase_service.bundle.publish import publish
from invase_service.cli import main
from invase_training.core.modality import Network
from invase_training.export.onnx_export import ExportError, check, export
from invase_training.nn.tabular.gated import GatedBody
from tests.support import DEMO, ROOT, run, simple_frame


def train(frame, out, *options):
    data = out.parent / "data.csv"
    frame.to_csv(data, index=False)
    return main(["train", str(data), "--out", str(out), "--effort", "0.01", *options])


def test_retraining_is_reproducible_keeps_the_order_and_warns_of_changes(tmp_path, capsys):
    frame, out = simple_frame(), tmp_path / "model"
    assert train(frame, out, "--target", "y") == 0
    summary = capsys.readouterr().out
    assert all(words in summary for words in ["AUROC", "features per row", f"invase serve {out}"])

    assert train(frame[frame.columns[::-1]], out, "--target", "Y") == 0
    first, second = read_bundle(out / "1"), read_bundle(out / "2")
    # They differ in what they record of their data, and in nothing else.
    assert second.manifest.provenance != first.manifest.provenance
    unsourced = [
        b.manifest.model_dump(exclude={"provenance": True, "files": {"report.html"}})
        for b in (first, second)
    ]
    assert unsourced[0] == unsourced[1]
    assert not any(str(ROOT).encode() in content for content in first.files.values())

    assert train(frame.assign(age=frame.noise**2), out, "--target", "y", "--drop", "noise") == 0
    warnings = capsys.readouterr().err
    assert "adds the feature(s) 'age'" in warnings
    assert "no longer has the feature(s) 'noise'" in warnings
    assert Explainer.load(out).features == ["signal", "colour", "age"]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (simple_frame(), ["--target", "color"], "Did you mean 'colour'?"),
        (simple_frame().assign(y="yes"), ["--target", "y"], "only one class, 'yes'"),
        (simple_frame(12), ["--target", "y"], "Too few rows"),
        (simple_frame(), [], "Give either --target"),
        (simple_frame(), ["--target", "y", "--drop", "nois"], "Did you mean 'noise'?"),
        (simple_frame(), ["--target", "y", "--penalty", "high"], "--penalty must be"),
        (simple_frame(), ["--target", "y", "--positive", "yep"], "Did you mean 'yes'?"),
        (simple_frame(), ["--target", "y", "--cutoff", "20"], "between 0 and 1"),
        (simple_frame(), ["--target", "colour", "--cutoff", "0.2"], "Name it with --positive"),
        (simple_frame(), ["--target", "signal", "--positive", "1"], "need two classes"),
        (simple_frame(), ["--target", "y", "--method", "l2x"], "--max-features"),
        (simple_frame(), ["--target", "y", "--task", "regression"], "does not hold numbers"),
        (simple_frame(), ["--predictions", "signal", "--predictions", "noise"], "from 0 to 1"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(tmp_path, capsys, frame, options, message):
    assert train(frame, tmp_path / "model", *options) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "model").exists()


def test_a_version_number_is_never_used_twice(tmp_path):
    bundle = read_bundle(DEMO / "1")
    publish(tmp_path, bundle.manifest, bundle.files)
    shutil.rmtree(publish(tmp_path, bundle.manifest, bundle.files))
    publish(tmp_path, bundle.manifest, bundle.files)
    assert versions(tmp_path) == ["3", "1"]


def test_being_killed_while_writing_leaves_no_version(tmp_path):
    code = f"""
import os, pathlib
from invase_service.bundle.folder import read_bundle
from invase_service.bundle.publish import publish
bundle = read_bundle(pathlib.Path({str(DEMO / "1")!r}))
os.fsync = lambda _: os.kill(os.getpid(), 9)
publish(pathlib.Path({str(tmp_path)!r}), bundle.manifest, bundle.files)
"""
    assert run(sys.executable, "-c", code).returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("*.onnx"))
    assert versions(tmp_path) == []


def test_an_export_that_disagrees_with_torch_is_caught():
    network, inputs = GatedBody(3, 4, torch.zeros(2)), torch.randn(50, 3)
    content = export("network", Network(network, {"x": inputs}))
    network.last.bias.data += 0.1
    with pytest.raises(ExportError):
        check("network", network, content, [inputs])


@pytest.mark.parametrize(
    ("name", "rows", "passes"),
    [("selector", 5, True), ("selector", 6, False)]
    + [(name, 1, False) for name in ("predictor", "baseline", "effects")],
)
def test_only_a_selector_may_differ_from_torch_in_a_few_rows(name, rows, passes):
    network, inputs = GatedBody(3, 4, torch.zeros(2)), torch.randn(1000, 3)
    content = export(name, Network(network, {"x": inputs}))
    is_wrong = torch.arange(1000)[:, None] >= 1000 - rows
    with nullcontext() if passes else pytest.raises(ExportError):
        check(name, lambda x: network(x) + is_wrong, content, [inputs])
