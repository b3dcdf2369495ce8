"""Requests a second beside two peers. Writes tables in docs/benchmarks.md.

Needs wrk, two cores, the shap package, and an environment with mlserver and onnxruntime.
"""

import json
import os
import subprocess
import sys
import time
import timeit
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import lightgbm
import psutil
import shap

import suite
from harness import INVASE, LIGHTGBM, argument_parser, run_jobs, write_table
from invase_service.core.notices import Warnings
from invase_service.loading import load_model

HERE = Path(__file__).parent
PORT = 8731
SECONDS = 6
INFER = "/v2/models/adult/infer"


@contextmanager
def server(command, ready, **variables):
    """On the first core, with its log thrown away."""
    environment = os.environ | {"PYTHONPATH": str(HERE)} | variables
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["taskset", "-c", "0", *map(str, command)], env=environment, **quiet
    ) as process:
        try:
            for _ in range(300):
                try:
                    if httpx.get(f"http://127.0.0.1:{PORT}{ready}").is_success:
                        break
                except httpx.TransportError:
                    pass
                time.sleep(0.2)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def load(path, bodies, seconds=SECONDS):
    """wrk on the second core, with 16 connections."""
    command = f"taskset -c 1 wrk -t1 -c16 -d{seconds} --timeout 10 -s".split()
    command += [HERE / "bodies.lua", f"http://127.0.0.1:{PORT}{path}", "--", bodies]
    result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    if result["errors"] or not result["requests"]:
        raise SystemExit(f"{path} failed: {result}")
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
        "rows": lambda at: {"model": "adult", "instances": rows[at]},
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


def kernel_shap_cost(frame, labels, test):
    """Microseconds a row."""
    frame, test = (
        f.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy()
        for f in (frame, test)
    )
    model = lightgbm.LGBMClassifier(**LIGHTGBM).fit(frame, labels).booster_
    kernel = shap.KernelExplainer(partial(model.predict, num_threads=1), frame[:50])
    return {
        "KernelSHAP": 1e6
        / 3
        * timeit.timeit(lambda: kernel.shap_values(test[:3], silent=True), number=1),
    }


def adult(data, folder):
    return suite.load(data, "adult").train(folder).version


def serving(data, mlserver, folder):
    table = suite.load(data, "adult")
    frame, labels, test = table.frame, table.labels, table.test
    _, model = load_model(folder.parent / "adult")
    write_bodies(folder, model.engine, test)
    results = {}

    def measure(name, path, kind, sizes=(1, 256)):
        for size in sizes:
            load(path, folder / f"{kind}-{size}", seconds=1)
            results[f"{name} {size}"] = load(path, folder / f"{kind}-{size}")

    with server([INVASE, "serve", model.folder.parent, "--port", PORT], "/health/ready") as worker:
        measure("explain", "/explain", "rows")
        measure("infer", INFER, "columns", [256])
        warm, sent = worker.memory_info().rss, 0
        while sent < 200_000:
            sent += load("/explain", folder / "rows-1")["requests"]
        results["memory"] = {
            "warm": warm / 1e6,
            "after": worker.memory_info().rss / 1e6,
            "sent": sent,
        }
    parse_only = [
        sys.executable,
        "-m",
        "uvicorn",
        "parse_only:app",
        "--port",
        PORT,
        "--no-access-log",
    ]
    with server(parse_only, "/openapi.json"):
        measure("parse", "/explain", "rows")
    runtime = {"name": "adult", "implementation": "mlserver_runtime.ThreeNetworks"}
    (folder / "model-settings.json").write_text(
        json.dumps(runtime | {"parameters": {"uri": str(model.folder.absolute())}})
    )
    ports = {"http_port": PORT, "grpc_port": PORT + 1, "metrics_port": PORT + 2}
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False} | ports)
    )
    with server(
        [mlserver, "start", folder],
        "/v2/models/adult/ready",
        ORT_DISABLE_TELEMETRY="1",
        MLSERVER_METRICS_DIR=str(folder),
    ):
        measure("mlserver", INFER, "codes")
    return results | kernel_shap_cost(frame, labels, test)


def report(results):
    def row(title, key, *peers):
        r, names = results[key], {"mlserver": "MLServer", "parse": "parse-only"}
        size = key.split()[1]
        ratios = [f"{r['rate'] / results[f'{p} {size}']['rate']:.2f} × {names[p]}" for p in peers]
        return [
            title,
            size,
            f"{r['rate']:,.0f}",
            f"{r['p50']:.1f}",
            f"{r['p99']:.1f}",
            "; ".join(ratios),
        ]

    rows = [
        row("`/explain`", "explain 1", "mlserver", "parse"),
        row("`/explain`", "explain 256", "parse"),
        row("v2 `infer`", "infer 256", "mlserver"),
        *(row("FastAPI, parse only", f"parse {size}") for size in (1, 256)),
        *(row("MLServer", f"mlserver {size}") for size in (1, 256)),
    ]
    header = ["Server", "Rows", "Requests a second", "p50, ms", "p99, ms", "Ratio"]
    write_table("benchmarks.md", "serving", header, rows)
    memory = results["memory"]
    rows = [
        [
            "A row in `/explain`, 256 at a time, HTTP included",
            f"{1e6 / 256 / results['explain 256']['rate']:.0f} µs",
        ],
        ["A row in KernelSHAP, 50 background rows", f"{results['KernelSHAP']:,.0f} µs"],
        ["The worker when warm", f"{memory['warm']:.1f} MB"],
        [f"The worker {memory['sent']:,} requests later", f"{memory['after']:.1f} MB"],
    ]
    write_table("benchmarks.md", "costs", ["What", "Cost"], rows)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--mlserver", type=Path, required=True, help="the mlserver command")
    arguments = parser.parse_args()
    jobs = {
        "adult": partial(adult, arguments.data),
        "serving": partial(serving, arguments.data, arguments.mlserver),
    }
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results["serving"])
