import os
import re
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import kubernetes_validate
import pytest
import yaml

from tests.support import PENGUIN, ROOT, free_port, serving, wait_for

NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")


def test_the_kubernetes_manifests_fit_their_schemas():
    documents = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    assert documents[0]["spec"]["template"]["spec"]["enableServiceLinks"] is False
    [container] = documents[0]["spec"]["template"]["spec"]["containers"]
    assert container["args"][1].startswith("s3://")
    # The root file system is read-only, so the cache needs a volume.
    variables = {one["name"]: one.get("value") for one in container["env"]}
    assert {"name": "cache", "mountPath": variables["XDG_CACHE_HOME"]} in container["volumeMounts"]


def test_kserve_claims_the_volume_that_it_mounts():
    service, claim = yaml.safe_load_all((ROOT / "deploy/kserve.yaml").read_text())
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    uri = {"name": "STORAGE_URI", "value": f"pvc://{claim['metadata']['name']}/"}
    assert uri in service["spec"]["predictor"]["containers"][0]["env"]


@pytest.mark.parametrize(
    "file", ["docker-compose.yml", "deploy/kubernetes.yaml", "deploy/kserve.yaml"]
)
def test_images_are_tagged_with_the_projects_version(file):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    images = re.findall(r"image: (\S+)", (ROOT / file).read_text())
    assert set(images) - {f"invase-service-train:{version}"} == {f"invase-service:{version}"}


@pytest.mark.skipif(not NGINX and "CI" not in os.environ, reason="nginx is not installed")
def test_two_replicas_behind_nginx_lose_nothing_while_one_restarts(tmp_path):
    with ExitStack() as stack:
        first, second = stack.enter_context(serving()), stack.enter_context(serving())
        front, config = free_port(), (ROOT / "deploy/nginx.conf").read_text()
        for usual, port in [(8001, first.port), (8002, second.port), (8080, front)]:
            config = config.replace(f":{usual}", f":{port}")
        (tmp_path / "nginx.conf").write_text(config)
        nginx = stack.enter_context(subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf"]))
        stack.callback(nginx.terminate)
        wait_for((tmp_path / "nginx.pid").exists)
        statuses, done = [], []

        def call():
            with httpx.Client(base_url=f"http://127.0.0.1:{front}", timeout=30) as client:
                while not done and len(statuses) < 50_000:
                    statuses.append(
                        client.post("/explain", json={"instances": [PENGUIN]}).status_code
                    )

        pool = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(done.append, True)
        callers = [pool.submit(call) for _ in range(3)]
        wait_for(lambda: first.metric("invase_rows_total") > 20)
        first.process.terminate()
        first.process.wait(30)
        restarted = stack.enter_context(serving(port=first.port))
        wait_for(lambda: restarted.metric("invase_rows_total") > 20)
        done.append(True)
        for caller in callers:
            caller.result()
    assert set(statuses) == {200}
