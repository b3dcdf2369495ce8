"""Models in an object store, against a real MinIO on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest
from obstore.store import S3Store

from invase_service import Explainer
from invase_service.bundle.folder import read_bundle
from invase_service.bundle.mirror import Mirror
from invase_service.bundle.publish import output_folder, publish
from invase_service.bundle.store import Store, StoreError
from invase_service.cli import main
from invase_service.errors import BundleError
from tests.support import (
    DEMO,
    PENGUIN,
    free_port,
    random_penguins,
    serving,
    simple_frame,
    wait_for,
)

MINIO = shutil.which("minio")
KEY, SECRET = "test-key-id", "test-secret-key"
BUNDLE = read_bundle(DEMO / "1")
pytestmark = pytest.mark.skipif(not MINIO and "CI" not in os.environ, reason="needs minio")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    root, port = tmp_path_factory.mktemp("minio"), free_port()
    (root / "data/bucket").mkdir(parents=True)
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
    environment = {"HOME": str(root)} | {f"MINIO_{k}": v for k, v in settings.items()}
    command = [MINIO, "server", root / "data", "--quiet", "--address", f"127.0.0.1:{port}"]

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"{process.url}/minio/health/cluster").is_success

    with subprocess.Popen(command, env=environment) as process:
        process.url = f"http://127.0.0.1:{port}"
        try:
            wait_for(is_ready)
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def url(minio, tmp_path, monkeypatch):
    """An empty folder of models. With an endpoint and static keys, no other host is tried."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.url)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"s3://bucket/{tmp_path.name}"


def add_version(model):
    return publish(Mirror(model).folder, BUNDLE.manifest, BUNDLE.files).name


def cached(tmp_path):
    return sorted(file.parent.name for file in (tmp_path / "cache").rglob("manifest.json"))


@contextmanager
def frozen(minio):
    minio.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        minio.send_signal(signal.SIGCONT)


def test_publishers_at_once_take_different_numbers(url):
    with ThreadPoolExecutor(4) as pool:
        # A refused claim only sometimes breaks the next request's connection.
        for name in "ghijklm":
            assert sorted(pool.map(add_version, [f"{url}/{name}"] * 4)) == ["1", "2", "3", "4"]
    assert not Store(f"{url}/m").claim(".versions/4")


def test_commands_copy_only_the_versions_that_they_need(url, tmp_path, capsys):
    model = f"{url}/pingüino 100%"
    for _ in range(3):
        add_version(model)
    shutil.rmtree(tmp_path / "cache")
    assert main(["promote", model, "2"]) == 0
    assert json.loads(Store(model).get("promoted.json")) == {"version": "2", "fallbacks": ["1"]}
    assert main(["inspect", model]) == 0
    assert f"\n{model}/2: classification" in capsys.readouterr().out
    assert cached(tmp_path) == ["2"]
    assert (tmp_path / "cache/invase").stat().st_mode & 0o077 == 0

    rows, out, wording = (str(tmp_path / name) for name in ("in.csv", "out.csv", "w.toml"))
    pd.DataFrame(random_penguins(40)).to_csv(rows, index=False)
    assert main(["explain", model, rows, "--out", out]) == 0
    assert len(pd.read_csv(out)) == 40
    assert main(["audit", model, rows, "--version", "3", "--against", "1"]) in (0, 3)
    assert cached(tmp_path) == ["1", "2", "3"]
    (tmp_path / "w.toml").write_text('[features.sex]\nlabel = "Sex"\n')
    assert main(["reword", f"{model}/1", "--wording", wording]) == 0
    assert f"invase promote {model} 4" in capsys.readouterr().out
    assert Explainer.load(model).version == "2"
    assert Explainer.load(Path(model), 3).name == "pingüino 100%"
    assert Explainer.promote(model, "latest").version == "4"


def test_a_version_is_visible_only_while_it_is_whole(url, tmp_path):
    model, store = f"{url}/m", Store(f"{url}/m")
    add_version(model)
    store.put("2/manifest.json", store.get("1/manifest.json"))
    store.put("3/selector.onnx", b"")
    assert Explainer.load(model).version == "1"
    with pytest.raises(BundleError, match="m/2 is not whole"):
        Explainer.promote(model, 2)
    assert cached(tmp_path) == ["1"]
    for name, content in BUNDLE.files.items():
        store.put(f"2/{name}", content)
    assert Explainer.load(model).version == "2"
    store.put("2/selector.onnx", b"replaced")
    assert Explainer.load(model).version == "1"
    store.delete("2/manifest.json")
    assert add_version(model) == "4"
    assert cached(tmp_path) == ["1", "4"]


def test_a_failed_upload_publishes_nothing_and_keeps_the_version(url, tmp_path, monkeypatch):
    put = Store.put

    def fail_on_one(store, key, content):
        if key.endswith("shap.onnx"):
            raise StoreError("It failed.")
        put(store, key, content)

    monkeypatch.setattr(Store, "put", fail_on_one)
    with pytest.raises(StoreError, match="was saved in"):
        add_version(f"{url}/m")
    assert "1/manifest.json" not in Store(f"{url}/m").tags()
    assert Explainer.load(tmp_path / "cache/invase/unpublished/m").version == "1"


def test_keys_and_manifests_cannot_name_a_file_outside_the_cache(url, tmp_path, monkeypatch):
    # MinIO rejects such keys, so the listing is a mock.
    outside = str(tmp_path / "outside")
    keys = ["../1/manifest.json", "../promoted.json", f"{outside}/1/manifest.json"]
    keys += ["/1/manifest.json", "m/1/manifest.json", "m/1/../x"]
    monkeypatch.setattr(Store, "tags", lambda _: dict.fromkeys(keys, "tag"))
    monkeypatch.setattr(Store, "get", lambda *_: json.dumps({"files": {outside: ""}}).encode())
    [error] = Mirror(url).sync(everything=True)
    assert "m/1 is not whole" in str(error)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("place", "variables", "message"),
    [
        ("s3://absent/m", {}, "no such bucket"),
        ("s3://bucket/m", {"AWS_SECRET_ACCESS_KEY": SECRET + "x"}, "access was denied"),
        ("s3://bucket/m", {"AWS_ACCESS_KEY_ID": KEY + "x"}, "access was denied"),
        ("s3://bucket/m", {"AWS_ALLOW_HTTP": "false"}, "AWS_ALLOW_HTTP=true"),
        ("s3://bucket/m", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "unreachable"),
        ("s3://bucket/../m", {}, "Write the URL as"),
        (f"s3://{KEY}:{SECRET}@bucket/m", {}, "Write the URL as"),
        ("s4://bucket/m", {}, "'s4' is unknown"),
    ],
    ids=["bucket", "secret", "key", "http", "unreachable", "dots", "password", "scheme"],
)
def test_an_error_is_one_line_without_credentials(place, variables, message, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert main(["inspect", place]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert KEY not in line
    assert SECRET not in line


def test_the_extra_is_named_when_it_is_absent(url, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert main(["inspect", url]) == 1
    assert "'stores' extra" in capsys.readouterr().err


def test_a_store_without_conditional_writes_is_rejected(url, monkeypatch):
    put = S3Store.put
    monkeypatch.setattr(S3Store, "put", lambda *given, mode: put(*given))
    with pytest.raises(StoreError, match="ignores conditional writes"):
        output_folder(url)


def test_training_checks_the_store_first_and_publishes_to_it(url, tmp_path, capsys):
    command = ["train", str(tmp_path / "data.csv"), "--target", "y", "--effort", "0.01", "--out"]
    assert main([*command, "s3://absent/m"]) == 1
    assert "no such bucket" in capsys.readouterr().err
    simple_frame().to_csv(tmp_path / "data.csv", index=False)
    Explainer.promote(f"{url}/m", add_version(f"{url}/m"))
    shutil.rmtree(tmp_path / "cache")
    assert main([*command, f"{url}/m"]) == 0
    printed = capsys.readouterr()
    assert "no longer has the feature(s)" in printed.err
    assert printed.out.startswith(f"{url}/m/2: ")
    assert "Version 2 waits" in printed.out
    assert "2/manifest.json" in Store(f"{url}/m").tags()


def test_a_server_follows_the_store_and_outlasts_it(url, minio, tmp_path):
    model, log = f"{url}/penguins", tmp_path / "decisions.jsonl"
    add_version(model)
    options = ["--reload-interval", 0.1, "--decision-log", log, "--decision-log-inputs"]
    variables = {name: value for name, value in os.environ.items() if name[:4] in ("AWS_", "XDG_")}
    variables |= {"INVASE_PATH": url, "AWS_TIMEOUT": "200ms"}

    def serves(version):
        return all(server.explain(PENGUIN).json()["version"] == version for _ in range(5))

    with serving(*options, "--workers", 2, **variables) as server:
        add_version(model)
        wait_for(lambda: serves("2"))
        Explainer.promote(model, 1)
        wait_for(lambda: serves("1"))
        with frozen(minio):
            wait_for(lambda: "store_sync_failed" in server.log())
            assert server.explain(PENGUIN, version=2).json()["version"] == "2"
            assert server.get("/health/ready").is_success
        wait_for(lambda: "store_sync_recovered" in server.log())
        assert KEY not in server.log()
    with frozen(minio), serving(**variables | {"AWS_TIMEOUT": "20ms"}) as server:
        assert serves("1")
        assert "unreachable" in server.log()

    publish(Mirror(model).folder, BUNDLE.manifest, BUNDLE.files | {"report.html": b"another"})
    shutil.rmtree(tmp_path / "cache")
    assert main(["replay", str(log), url]) == 0
    assert cached(tmp_path) == ["1", "2"]
