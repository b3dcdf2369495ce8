"""Requests a second beside two peers. Updates the benchmarks page.

Needs wrk, two cores, the shap package, and an environment with mlserver and onnxruntime.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import timeit
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import lightgbm
import pandas as pd
import psutil
import shap

import suite
from harness import INVASE, LIGHTGBM, argument_parser, run_jobs, write_table
from invase_service import Explainer
from invase_service.engine.warnings import Warnings
from invase_service.loading import load_model

HERE = Path(__file__).parent
INFER = "/v2/models/adult/infer"
ROUNDS = 3
# The memory is read again after this many requests for each second of a round.
SOAK = 30_000


class Server(NamedTuple):
    url: str
    process: psutil.Process


class Scenario(NamedTuple):
    title: str
    server: str
    path: str
    bodies: str
    rows: int
    connections: int = 16


SCENARIOS = {
    "one": Scenario("`/explain`", "ours", "/explain", "rows", 1),
    "parse one": Scenario("Parse-only", "parse", "/explain", "rows", 1),
    "mlserver one": Scenario("MLServer", "mlserver", INFER, "codes", 1),
    "lone": Scenario("`/explain`", "ours", "/explain", "rows", 1, connections=1),
    "parse lone": Scenario("Parse-only", "parse", "/explain", "rows", 1, connections=1),
    "batch": Scenario("`/explain`", "ours", "/explain", "rows", 256),
    "parse batch": Scenario("Parse-only", "parse", "/explain", "rows", 256),
    "reasons": Scenario("`/explain` with `reasons`", "ours", "/explain", "reasons", 256),
    "infer": Scenario("v2 `infer`", "ours", INFER, "columns", 256),
    "mlserver batch": Scenario("MLServer", "mlserver", INFER, "codes", 256),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


@contextmanager
def server(command, port, ready, **variables):
    """On the first core, with its log thrown away."""
    environment, url = os.environ | variables, f"http://127.0.0.1:{port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["taskset", "-c", "0", *map(str, command)], env=environment, **quiet
    ) as process:
        try:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    if process.poll() is not None or httpx.get(url + ready).is_success:
                        break
                time.sleep(0.2)
            if process.poll() is not None:
                raise SystemExit(f"This stopped before it was ready: {process.args}")
            yield Server(url, psutil.Process(process.pid))
        finally:
            process.terminate()


def ours(model):
    port = free_port()
    return server([INVASE, "serve", model.folder.parent, "--port", port], port, "/health/ready")


def parse_only():
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "parse_only:app", "--app-dir", HERE]
    return server([*command, "--port", port, "--no-access-log"], port, "/openapi.json")


def mlserver(command, model, folder):
    runtime = {"name": "adult", "implementation": "mlserver_runtime.ThreeNetworks"}
    (folder / "model-settings.json").write_text(
        json.dumps(runtime | {"parameters": {"uri": str(model.folder.absolute())}})
    )
    ports = {f"{use}_port": free_port() for use in ("http", "grpc", "metrics")}
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False} | ports)
    )
    return server(
        [command, "start", folder],
        ports["http_port"],
        "/v2/models/adult/ready",
        PYTHONPATH=str(HERE.absolute()),
        ORT_DISABLE_TELEMETRY="1",
        MLSERVER_METRICS_DIR=str(folder),
    )


def load(servers, folder, scenario, seconds):
    """wrk on the second core. `cpu` is the server's microseconds for a request."""
    url, process = servers[scenario.server]
    command = f"taskset -c 1 wrk -t1 -c{scenario.connections} -d{seconds} --timeout 10 -s".split()
    command += [
        HERE / "bodies.lua",
        url + scenario.path,
        "--",
        folder / f"{scenario.bodies}-{scenario.rows}",
    ]
    before = sum(process.cpu_times()[:2])
    result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    if result["errors"] or not result["requests"]:
        raise SystemExit(f"{scenario} failed: {result}")
    spent = sum(process.cpu_times()[:2]) - before
    # The requests that wrk left behind must not take time from the next scenario.
    while process.cpu_percent(interval=0.05) > 50:
        pass
    return result | {"cpu": 1e6 * spent / result["requests"]}


def write_bodies(folder, engine, test):
    """For each kind of request and size, a file of distinct bodies."""
    rows = json.loads(test.to_json(orient="records"))
    codes = engine.networks.encode(engine.batch(rows), Warnings()).inputs
    types = {
        name: "BYTES" if column.dtype == "category" else "FP64" for name, column in test.items()
    }

    def tensor(name, datatype, shape, data):
        return {"name": name, "datatype": datatype, "shape": shape, "data": data}

    kinds = {
        "rows": lambda at: {"model": "adult", "instances": rows[at]},
        "reasons": lambda at: {"model": "adult", "instances": rows[at], "reasons": True},
        "columns": lambda at: {
            "inputs": [
                tensor(n, t, [len(rows[at])], [r[n] for r in rows[at]]) for n, t in types.items()
            ]
        },
        "codes": lambda at: {
            "inputs": [tensor("codes", "INT64", codes[at].shape, codes[at].ravel().tolist())]
        },
    }
    for kind, body in kinds.items():
        for size in (1, 256):
            lines = [json.dumps(body(slice(s, s + size))) for s in range(0, len(rows) - size, size)]
            (folder / f"{kind}-{size}").write_text("\n".join(lines))


def frame_costs(table, explainer):
    """Microseconds of CPU time for a row, on one thread."""
    model = lightgbm.LGBMClassifier(**LIGHTGBM).fit(table.frame, table.labels).booster_
    predict, test = partial(model.predict, num_threads=1), table.test
    raw = test.astype(dict.fromkeys(test.select_dtypes("category"), "str"))
    codes = test.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy()
    kernel = shap.KernelExplainer(predict, codes[-50:])
    calls = {
        "frame": (lambda: explainer.explain_frame(raw), len(raw), 5),
        "TreeSHAP": (lambda: predict(test[:1000], pred_contrib=True), 1000, 5),
        "KernelSHAP": (lambda: kernel.shap_values(codes[:3], silent=True), 3, 1),
    }
    # timeit would turn the garbage collector off, and a user's program has it on.
    setup = "import gc; gc.enable()"
    return {
        name: 1e6 * min(timeit.repeat(call, setup, time.process_time, repeat, number=1)) / rows
        for name, (call, rows, repeat) in calls.items()
    }


def memory(run, worker, requests):
    warm, sent = worker.memory_info().rss, 0
    while sent < requests:
        sent += run(SCENARIOS["one"])["requests"]
    return {"warm": warm / 1e6, "after": worker.memory_info().rss / 1e6, "sent": sent}


def serving(arguments, folder):
    table = suite.load(arguments.data, "adult")
    source = arguments.model or suite.trained(table, arguments.work)
    # A model is served under its folder's name.
    trained = shutil.copytree(source, folder / "adult", dirs_exist_ok=True)
    _, model = load_model(trained)
    write_bodies(folder, model.engine, table.test)
    with ExitStack() as stack:
        servers = {
            "ours": stack.enter_context(ours(model)),
            "parse": stack.enter_context(parse_only()),
            "mlserver": stack.enter_context(mlserver(arguments.mlserver, model, folder)),
        }
        run = partial(load, servers, folder, seconds=arguments.seconds)
        for scenario in SCENARIOS.values():
            run(scenario, seconds=1)
        rounds = [
            {name: run(scenario) for name, scenario in SCENARIOS.items()} for _ in range(ROUNDS)
        ]
        results = {
            name: pd.DataFrame([each[name] for each in rounds]).median().to_dict()
            for name in SCENARIOS
        }
        results["memory"] = memory(run, servers["ours"].process, SOAK * arguments.seconds)
    return results | frame_costs(table, Explainer.load(trained))


def report(results):
    def against(scenario, peer, figure="rate"):
        return f"{results[scenario][figure] / results[peer][figure]:.2f}"

    rows = [
        ["`/explain`, 1 row, against parse-only", "0.6", against("one", "parse one")],
        ["The same, against MLServer", "", against("one", "mlserver one")],
        ["`/explain`, 256 rows, against parse-only", "0.35", against("batch", "parse batch")],
        ["The same with `reasons`", "0.12", against("reasons", "parse batch")],
        ["v2 `infer`, 256 rows, against MLServer", "2", against("infer", "mlserver batch")],
        [
            "`explain_frame` against TreeSHAP",
            "100",
            f"{results['TreeSHAP'] / results['frame']:.0f}",
        ],
        [
            "A lone caller's p99, over parse-only's",
            "3 at most",
            against("lone", "parse lone", "p99"),
        ],
    ]
    write_table("benchmarks.md", "serving-ratios", ["Speed", "Aim", "Ratio"], rows)
    forms = {"rate": ",.0f", "cpu": ",.0f", "p50": ".2f", "p99": ".2f"}
    rows = [
        [scenario.title, scenario.rows, scenario.connections]
        + [format(results[name][figure], form) for figure, form in forms.items()]
        for name, scenario in SCENARIOS.items()
    ]
    header = ["Server", "Rows", "Callers", "Requests a second", "CPU, µs", "p50, ms", "p99, ms"]
    write_table("benchmarks.md", "serving", header, rows)
    held = results["memory"]
    rows = [
        ["A row in `explain_frame`", f"{results['frame']:.1f} µs"],
        ["A row in TreeSHAP", f"{results['TreeSHAP']:,.0f} µs"],
        ["A row in KernelSHAP, 50 background rows", f"{results['KernelSHAP']:,.0f} µs"],
        ["The worker when warm", f"{held['warm']:.1f} MB"],
        [f"The worker {held['sent']:,} requests later", f"{held['after']:.1f} MB"],
    ]
    write_table("benchmarks.md", "costs", ["What", "Cost"], rows)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--mlserver", type=Path, required=True, help="the mlserver command")
    parser.add_argument("--model", type=Path, help="an adult model, in place of the suite's")
    parser.add_argument("--seconds", type=int, default=3, help="for each scenario in each round")
    arguments = parser.parse_args()
    results = run_jobs({"serving": partial(serving, arguments)}, arguments)
    if not arguments.only:
        report(results["serving"])
