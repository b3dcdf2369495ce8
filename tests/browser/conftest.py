"""A service behind nginx, under a path prefix, and a tab of real Chromium."""

import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.pages import BIRDS, skip_without
from tests.odd_models import copy_of, write_wide, write_worded
from tests.support import (
    DEMO,
    FIXTURES,
    free_port,
    serving,
    wait_for,
)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PREFIX = "/team/invase"
PROXY = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log access.log; client_body_temp_path body; proxy_temp_path proxy;
  server { listen 127.0.0.1:%d; client_max_body_size 16m;
    location %s/ { proxy_pass %s/; proxy_http_version 1.1; proxy_set_header Connection ""; } } }"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    skip_without(nginx=NGINX)
    models, proxy = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("proxy")
    shutil.copytree(DEMO, models / "penguins")
    write_wide(models / "wide/1")
    write_worded(models / "worded/1")
    copy_of("format-2/image", models / "spots/1")
    copy_of("format-1/classification", models / "aged/1", ["giveaway"])
    copy_of("format-2/regression", models / "aged/2", ["weak_model"])
    for name in ("classification", "regression", "lightgbm", "text"):
        shutil.copytree(FIXTURES / "format-3" / name, models / name)
    options = ["--default-model", "penguins", "--root-path", PREFIX]
    with serving(models, *options, "--max-body-bytes", 2**20, "--max-instances", 100) as server:
        port = free_port()
        (proxy / "nginx.conf").write_text(PROXY % (port, PREFIX, server.url))
        with subprocess.Popen([NGINX, "-p", proxy, "-c", "nginx.conf"]) as nginx:
            try:
                wait_for((proxy / "nginx.pid").exists)
                server.front = f"http://127.0.0.1:{port}{PREFIX}/"
                server.proxy_log = proxy / "access.log"
                yield server
            finally:
                nginx.terminate()


@pytest.fixture(scope="package")
def browser():
    skip_without(chromium=CHROMIUM)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def tab(browser):
    """One for all the tests, since a new one takes longer than most of them do."""
    tab = browser.new_page(permissions=["clipboard-read"], reduced_motion="reduce")
    tab.mishaps = mishaps = []
    local = r"(blob:)?http://127\.0\.0\.1|data:"
    tab.on("pageerror", lambda error: mishaps.append(error))
    tab.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))
    tab.on("request", lambda request: re.match(local, request.url) or mishaps.append(request))
    return tab


@pytest.fixture
def page(tab):
    """Fails the test on a script error, an alert, or a request to another host."""
    tab.mishaps.clear()
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    tab.evaluate("sessionStorage.clear()")
    tab.goto("about:blank")
    assert tab.mishaps == []


@pytest.fixture
def birds(tmp_path):
    pd.DataFrame(BIRDS).to_csv(tmp_path / "birds.csv", sep=";", decimal=",", index=False)
    return tmp_path / "birds.csv"
