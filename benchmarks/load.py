"""Heavy loads on one worker that has one core and 1 GiB. Updates the benchmarks page.

Needs Linux, wrk and two cores. The cap is RLIMIT_DATA, which needs no privileges.
"""

import asyncio
import base64
import gzip
import http.client
import io
import json
import multiprocessing
import re
import resource
import shutil
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import suite
from harness import INVASE, ROOT, argument_parser, run_jobs, write_table
from invase_service import Explainer
from invase_training import train

CAP, PORT = 1 << 30, 8741
ADDRESS = ("127.0.0.1", PORT)
HEALTH = b"GET /health/live HTTP/1.1\r\nHost: load\r\n\r\n"
WIDE = [f"f{column}" for column in range(120)]


def post(body, path="/explain", header=""):
    body = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: load\r\n{header}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def image(mode, side, form, **options):
    file = io.BytesIO()
    Image.new(mode, (side, side), "teal").save(file, form, **options)
    instance = {"image": base64.b64encode(file.getvalue()).decode()}
    return post({"model": "image", "instances": [instance]})


async def exchange(reader, writer, request):
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    return head[9:12].decode()


async def repeating(request, statuses):
    """Sends the request again after each response, whatever its status."""
    while True:
        reader, writer = await asyncio.open_connection(*ADDRESS, limit=1 << 20)
        try:
            while True:
                statuses[await exchange(reader, writer, request)] += 1
        except (OSError, EOFError):
            statuses["dropped"] += 1
        finally:
            writer.transport.abort()
        await asyncio.sleep(1)


async def stalling(request, _):
    """Sends it, and then neither sends nor reads."""
    with socket.socket() as connection:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, ADDRESS)
        await asyncio.get_running_loop().sock_sendall(connection, request)
        await asyncio.Event().wait()


async def leaving(request, _):
    """Disconnects before the response, again and again."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(stalling(request, _), 0.3)


async def flooding(connections, seconds, bodies, statuses):
    """Python could not send single rows as fast as the server handles them."""
    script, url = Path(__file__).with_name("bodies.lua"), f"http://127.0.0.1:{PORT}/explain"
    command = f"wrk -t1 -c{connections} -d{seconds} --timeout 30 -s".split()
    wrk = await asyncio.create_subprocess_exec(
        *command, script, url, "--", bodies, stdout=subprocess.PIPE
    )
    output = (await wrk.communicate())[0].decode()
    rejected = int(found[1]) if (found := re.search(r"3xx responses: (\d+)", output)) else 0
    statuses["200"] += json.loads(output.splitlines()[-1])["requests"] - rejected
    statuses["503"] += rejected


def loads(rows, seconds, folder):
    """Each load's callers, and the requests that are timed meanwhile."""

    def adult(*instances, **options):
        return {"model": "adult", "instances": instances, **options}

    def callers(count, request, manner=repeating):
        return [partial(manner, request)] * count

    row, batch = rows[0], (rows * 2)[:10_000]
    (folder / "rows").write_text("\n".join(json.dumps(adult(row)) for row in rows[:1000]))
    largest, reasons = post(adult(*batch)), post(adult(*batch, reasons=True))
    wide = np.random.default_rng(0).normal(size=(10_000, len(WIDE))).round(2).tolist()
    wide = post({"model": "wide", "instances": [dict(zip(WIDE, r, strict=True)) for r in wide]})
    keys = post(adult(row | dict.fromkeys(map(str, range(1_000_000)), 0)))
    nested = post(adult(row | {"extra": [[[]]] * 1_200_000}))
    misspelt = {f"{name}_{n}": 0 for name in row for n in range(15)}
    padded = gzip.compress(json.dumps(adult(row)).encode().ljust(16 << 20))
    images = [
        image("RGBA", 7000, "PNG"),
        image("RGB", 5100, "JPEG", progressive=True, subsampling=0),
        image("RGB", 4000, "WEBP", method=0),
    ]
    [column] = Explainer.load(folder / "models/text").features
    trees = Explainer.load(folder / "models/lightgbm")

    def texts(*contents, **options):
        return post({"model": "text", "instances": [{column: c} for c in contents], **options})

    def table(path, content):
        return post(content.to_csv(index=False).encode(), f"/models/{path}")

    frame, long = pd.DataFrame(batch), "good but slow and dull " * 200
    reviews = pd.DataFrame({column: [long] * 700})
    tensor = {"name": column, "shape": [700], "datatype": "BYTES", "data": [long] * 700}
    noise, file = np.random.default_rng(0).integers(256, size=(64, 64, 3)), io.BytesIO()
    Image.fromarray(noise.astype(np.uint8)).save(file, "PNG")
    noisy = {"image": base64.b64encode(file.getvalue()).decode()}
    small = [post(adult(*rows[:200])), texts("a fine film"), image("RGB", 64, "PNG")]
    alone = {
        "9,999 short texts and a long one, with reasons": texts(
            *["very good"] * 9999, long, reasons=True
        ),
        "2,000 texts of 1,000 words, with reasons": texts(*[long] * 2000, reasons=True),
        "10,000 texts of 1,000 symbols": texts(*["$" * 1000] * 10_000),
        "a text that is one word of 16 MB": texts("1." * 8_000_000),
        "700 long texts as a tensor": post({"inputs": [tensor]}, "/v2/models/text/infer"),
        "700 long texts for the explorer": table("text/explorer-rows", reviews),
        "32 images with reasons": post(
            {"model": "image", "instances": [noisy] * 32, "reasons": True}
        ),
        "2,000 rows for counterfactuals": post(adult(*batch[:2000], goal=1), "/counterfactuals"),
        "10,000 rows of CSV, with reasons": table("adult/explain-csv?reasons=true", frame),
        "10,000 rows for a workbook": table("adult/explorer-sheet?format=xlsx", frame),
        "10,000 rows for exact SHAP values": post(
            {"model": "lightgbm", "instances": [trees.example] * 10_000, "reasons": True}
        ),
    }
    each = {
        "1,280 callers of single rows": [partial(flooding, 1280, seconds, folder / "rows")],
        "4 callers of a row with a million unknown keys": callers(4, keys),
        "4 callers of a row with 2.4 million nested lists": callers(4, nested),
        "128 callers of a row with misspelt keys": callers(128, post(adult(misspelt))),
        "6 callers of the largest PNG, JPEG and WebP": [
            caller for request in images for caller in callers(2, request)
        ],
        "64 callers of 10,000 rows with reasons": callers(64, reasons),
        "640 callers of 1,000 rows": callers(640, post(adult(*batch[:1000]))),
        "32 callers of 10,000 rows of 120 features": callers(32, wide),
        "32 callers of gzip that unpacks to 16 MiB": callers(
            32, post(padded, header="Content-Encoding: gzip\r\n")
        ),
        "256 callers who stop after a byte of the body": callers(256, post(b"{}")[:-1], stalling),
        "3,000 silent connections": callers(3000, b"", stalling),
        "32 callers who never read 10,000 explanations": callers(32, largest, stalling),
        "16 callers who hang up on 10,000 rows": callers(16, reasons, leaving),
        "64 callers of single texts": callers(64, texts("a fine film", reasons=True)),
        **{f"1 caller of {name}": callers(1, request) for name, request in alone.items()},
    }
    # These two loads would only push the others past the limit on connections.
    crowds = ("3,000 silent", "640 callers")
    together = [c for name, some in each.items() if not name.startswith(crowds) for c in some]
    together[0] = partial(flooding, 1280, 4 * seconds, folder / "rows")
    return {
        "None": [],
        "2 callers of 10,000 rows": callers(2, largest),
        **each,
        "All of these but the 640 and the 3,000": together,
    }, ([post(adult(row))], small)


def clocks(server):
    """The time, and the server's CPU time, in milliseconds."""
    try:
        # Linux's id for the CPU clock of a process.
        used = time.clock_gettime(~server.pid << 3 | 2)
    except OSError:
        used = np.nan
    return 1000 * np.array([time.perf_counter(), used])


def probe(server, requests, reconnects, pause, stop, results):
    """Times requests in turn, in a process of its own so that only the server is timed."""
    times, failures, connection = [], 0, None
    while not stop.wait(pause):
        start = clocks(server)
        try:
            connection = connection or socket.create_connection(ADDRESS, timeout=20)
            connection.sendall(requests[len(times) % len(requests)])
            response = http.client.HTTPResponse(connection)
            response.begin()
            response.read()
            failures += response.status != 200
            is_open = not reconnects
        except (OSError, http.client.HTTPException):
            failures, is_open = failures + 1, False
        times.append(clocks(server) - start)
        if connection and not is_open:
            connection = connection.close()
    results.send({"times": times, "failures": failures})


@contextmanager
def probing(server, requests, reconnects, pause):
    stop, (ours, theirs), found = multiprocessing.Event(), multiprocessing.Pipe(), {}
    arguments = (server, requests, reconnects, pause, stop, theirs)
    process = multiprocessing.Process(target=probe, args=arguments)
    process.start()
    try:
        yield found
    finally:
        stop.set()
        found |= ours.recv()
        process.join()


@contextmanager
def capped_server(models):
    command = ["taskset", "-c", 0, "prlimit", f"--data={CAP}", INVASE, "serve", models]
    with (
        (models.parent / "server.log").open("a") as log,
        subprocess.Popen([*map(str, command), "--port", str(PORT)], stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(ADDRESS):
                    break
                time.sleep(0.1)
            else:
                raise SystemExit(f"The server did not start. See {log.name}.")
            yield server
        finally:
            server.kill()


def socket_bytes():
    """What the kernel holds for the server's side of its connections."""
    lines = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    queues = [fields[4] for fields in lines if fields[1].endswith(f":{PORT:04X}")]
    return sum(int(size, 16) for queue in queues for size in queue.split(":"))


async def apply(callers, seconds):
    """The statuses that the callers got, and the most that the sockets held meanwhile."""
    statuses, sockets, end = Counter(), 0, time.monotonic() + seconds
    tasks = [asyncio.create_task(caller(statuses)) for caller in callers]
    # A lone caller gets at least one response, so that the peak is that of a whole request.
    while time.monotonic() < end or (len(callers) == 1 and not (statuses or tasks[0].done())):
        await asyncio.sleep(0.5)
        sockets = max(sockets, socket_bytes())
    for task in tasks:
        if task.get_coro().__name__ != "flooding":
            task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        statuses["dropped"] += isinstance(outcome, Exception)
    return +statuses, sockets


def measure(server, callers, timed, seconds):
    single, small = timed
    process = Path(f"/proc/{server.pid}")
    # This resets the kernel's record of the peak.
    (process / "clear_refs").write_text("5")
    with (
        probing(server, [HEALTH], True, 0.05) as health,
        probing(server, single, False, 0.01) as singles,
        probing(server, small, False, 0.05) as others,
    ):
        statuses, sockets = asyncio.run(apply(callers, seconds))
    time.sleep(1)
    peak = re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    return {
        "died": server.poll() is not None,
        "peak": int(peak[1]) / 1024 if peak else None,
        "sockets": sockets / 2**20,
        "health": np.nanmax(health["times"], 0).round().tolist(),
        "health failures": health["failures"],
        "single": np.nanquantile(singles["times"], 0.99, 0).round().tolist(),
        "single failures": singles["failures"],
        "small": np.nanmax(others["times"], 0).round().tolist(),
        "small failures": others["failures"],
        "statuses": statuses,
    }


def adult(data, folder):
    shutil.copytree(
        suite.trained(suite.load(data, "adult"), folder.parent), folder, dirs_exist_ok=True
    )


def wide(folder):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, len(WIDE))), columns=WIDE)
    return train(frame.assign(y=frame.f0 > frame.f1), target="y", out=folder, effort=0.1).version


def load(data, pattern, seconds, folder):
    """One server takes all the loads in turn, so what one leaves behind counts in the next."""
    models = folder / "models"
    fixtures = [ROOT / "tests/fixtures/format-3" / name for name in ("image", "text", "lightgbm")]
    for source in (folder.parent / "adult", folder.parent / "wide", *fixtures):
        shutil.copytree(source, models / source.name, dirs_exist_ok=True)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    rows = json.loads(suite.load(data, "adult").test.to_json(orient="records"))
    each, timed = loads(rows, seconds, folder)
    waiting, results = [name for name in each if re.search(pattern, name)], {}
    while waiting:
        with capped_server(models) as server:
            while waiting and server.poll() is None:
                name = waiting.pop(0)
                longer = 4 if name.startswith("All") else 2 if name.startswith("2 ") else 1
                results[name] = measure(server, each[name], timed, seconds * longer)
                print(name, results[name], flush=True)
    return results


def report(results):
    def timing(result, key):
        failed = result[f"{key} failures"]
        return "{:,.0f} ({:,.0f})".format(*result[key]) + f", {failed} failed" * bool(failed)

    rows = [
        [
            name,
            "died" if r["died"] else f"{r['peak']:.0f} + {r['sockets']:.0f}",
            timing(r, "health"),
            timing(r, "single"),
            timing(r, "small"),
            "; ".join(f"{status}: {count:,}" for status, count in sorted(r["statuses"].items())),
        ]
        for name, r in results.items()
    ]
    header = [
        "Load",
        "Peak, MiB",
        "Slowest health check, ms",
        "A single row's p99, ms",
        "Slowest small request, ms",
        "Responses",
    ]
    write_table("benchmarks.md", "load", header, rows)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--loads", default="", help="a pattern: apply just these, and save nothing")
    parser.add_argument("--seconds", type=int, default=4, help="how long most loads last")
    arguments = parser.parse_args()
    run_jobs({"adult": partial(adult, arguments.data), "wide": wide}, arguments)
    if arguments.loads:
        load(arguments.data, arguments.loads, arguments.seconds, arguments.work / "load")
    else:
        groups = {"load-crowds": "^(?!1 caller)", "load-lone": "^1 caller"}
        jobs = {
            key: partial(load, arguments.data, p, arguments.seconds) for key, p in groups.items()
        }
        results = run_jobs(jobs, arguments)
        if len(results) == len(jobs):
            report(results["load-crowds"] | results["load-lone"])
