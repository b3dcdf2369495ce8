"""Requests a second beside two peers. Updates the benchmarks page.

Needs wrk, two cores, and an environment with mlserver and onnxruntime.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import pandas as pd
import psutil

import suite
from harness import INVASE, argument_parser, median_and_range, run_jobs, write_table
from invase_service.engine.warnings import Warnings
from invase_service.loading import load_model

HERE = Path(__file__).parent
INFER, BATCHED = "/v2/models/table/infer", "/v2/models/batched/infer"
# MLServer's adaptive batching: up to this many requests, and this many seconds' wait.
BATCHING = {"max_batch_size": 16, "max_batch_time": 0.002}
ROUNDS = 3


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
    "batching one": Scenario("MLServer, batching", "mlserver", BATCHED, "codes", 1),
    "lone": Scenario("`/explain`", "ours", "/explain", "rows", 1, connections=1),
    "lone reasons": Scenario("`/explain` with `reasons`", "ours", "/explain", "reasons", 1, 1),
    "parse lone": Scenario("Parse-only", "parse", "/explain", "rows", 1, connections=1),
    "batch": Scenario("`/explain`", "ours", "/explain", "rows", 256),
    "parse batch": Scenario("Parse-only", "parse", "/explain", "rows", 256),
    "reasons": Scenario("`/explain` with `reasons`", "ours", "/explain", "reasons", 256),
    "infer": Scenario("v2 `infer`", "ours", INFER, "columns", 256),
    "mlserver batch": Scenario("MLServer", "mlserver", INFER, "codes", 256),
    "batching batch": Scenario("MLServer, batching", "mlserver", BATCHED, "codes", 256),
}
# A scenario, and its peers. The fastest peer counts.
RATIOS = {
    "One client, one row, against parse-only": ["lone", "parse lone"],
    "One client, one row with `reasons`, against parse-only": ["lone reasons", "parse lone"],
    "16 clients, one row, against parse-only": ["one", "parse one"],
    "16 clients, one row, against MLServer": ["one", "mlserver one", "batching one"],
    "256 rows, against parse-only": ["batch", "parse batch"],
    "256 rows with `reasons`, against parse-only": ["reasons", "parse batch"],
    "256 rows to v2 `infer`, against MLServer": ["infer", "mlserver batch", "batching batch"],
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
    folder = folder / "mlserver"
    runtime = {"implementation": "mlserver_runtime.ThreeNetworks"}
    runtime["parameters"] = {"uri": str(model.folder.absolute())}
    for name, settings in {"table": {}, "batched": BATCHING}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        content = json.dumps(runtime | settings | {"name": name})
        (folder / name / "model-settings.json").write_text(content)
    ports = {f"{use}_port": free_port() for use in ("http", "grpc", "metrics")}
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False} | ports)
    )
    return server(
        [command, "start", folder],
        ports["http_port"],
        "/v2/health/ready",
        PYTHONPATH=str(HERE.absolute()),
        ORT_DISABLE_TELEMETRY="1",
        MLSERVER_METRICS_DIR=str(folder),
    )


def load(servers, folder, scenario, seconds):
    """wrk on the second core."""
    url, process = servers[scenario.server]
    command = f"taskset -c 1 wrk -t1 -c{scenario.connections} -d{seconds} --timeout 10 -s".split()
    command += [
        HERE / "bodies.lua",
        url + scenario.path,
        "--",
        folder / f"{scenario.bodies}-{scenario.rows}",
    ]
    result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    if result["errors"] or not result["requests"]:
        raise SystemExit(f"{scenario} failed: {result}")
    # The requests that wrk left behind must not take time from the next scenario.
    while process.cpu_percent(interval=0.03) > 50:
        pass
    return result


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
        "rows": lambda at: {"model": "table", "instances": rows[at]},
        "reasons": lambda at: {"model": "table", "instances": rows[at], "reasons": True},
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


def serving(arguments, name, folder):
    table = suite.load(arguments.data, name)
    # A model is served under its folder's name.
    trained = suite.trained(table, arguments.work)
    _, model = load_model(shutil.copytree(trained, folder / "table", dirs_exist_ok=True))
    write_bodies(folder, model.engine, table.test)
    with ExitStack() as stack:
        servers = {
            "ours": stack.enter_context(ours(model)),
            "parse": stack.enter_context(parse_only()),
            "mlserver": stack.enter_context(mlserver(arguments.mlserver, model, folder)),
        }
        run = partial(load, servers, folder, seconds=arguments.seconds)
        rounds = [{key: run(one) for key, one in SCENARIOS.items()} for _ in range(ROUNDS)]
        megabytes = servers["ours"].process.memory_info().rss / 1e6
    medians = {key: pd.DataFrame([r[key] for r in rounds]).median().to_dict() for key in SCENARIOS}
    return medians | {"megabytes": megabytes}


def report(results):
    def ratios(scenario, *peers):
        return [r[scenario]["rate"] / max(r[peer]["rate"] for peer in peers) for r in results]

    rows = [[title, median_and_range(ratios(*keys), ".2f")] for title, keys in RATIOS.items()]
    write_table("benchmarks.md", "serving-ratios", ["Speed", "Ratio"], rows)
    forms = {"rate": ",.0f", "p50": ".2f", "p99": ".2f"}
    rows = [
        [scenario.title, scenario.rows, scenario.connections]
        + [median_and_range([r[name][key] for r in results], form) for key, form in forms.items()]
        for name, scenario in SCENARIOS.items()
    ]
    memory = median_and_range([r["megabytes"] for r in results], ".0f")
    rows.append([f"Our worker's memory afterwards: {memory} MB", *[""] * 5])
    header = ["Server", "Rows", "Clients", "Requests a second", "p50, ms", "p99, ms"]
    write_table("benchmarks.md", "serving", header, rows)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--mlserver", type=Path, required=True, help="the mlserver command")
    parser.add_argument("--seconds", type=int, default=1, help="for each scenario in each round")
    arguments = parser.parse_args()
    jobs = {f"serving-{name}": partial(serving, arguments, name) for name in suite.TIMED}
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results.values())
