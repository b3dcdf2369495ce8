"""What the benchmarks share: the public tables, resumable results, and writing a doc's table."""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

ROOT = Path(__file__).parent.parent
INVASE = Path(sys.executable).parent / "invase"
TABLES = {
    "adult": ("adult.csv", "income", {"skipinitialspace": True, "na_values": "?"}),
    "bank": ("bank.csv", "y", {"sep": ";"}),
    "telco": ("Telco-Customer-Churn.csv", "Churn", {"na_values": " "}),
    "credit": ("default of credit card clients.csv", "default payment next month", {"header": 1}),
    "housing": ("housing.csv", "median_house_value", {}),
}
# The reference model that every benchmark compares with.
LIGHTGBM = {
    "n_estimators": 300,
    "learning_rate": 0.03,
    "num_leaves": 15,
    "n_jobs": 1,
    "verbose": -1,
}


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--work", type=Path, default=ROOT / "benchmarks/.work", help="for results")
    parser.add_argument("--only", default="", help="a pattern: run just the jobs that it matches")
    return parser


def load_table(folder, name):
    """Training features and target, then those of a random quarter that is held out."""
    file, target, options = TABLES[name]
    frame = pd.read_csv(folder / file, **options).drop(
        columns=["ID", "customerID"], errors="ignore"
    )
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    labels = frame.pop(target).to_numpy()
    if name != "housing":
        labels = pd.factorize(labels, sort=True)[0]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    cut = len(frame) * 3 // 4
    return frame[:cut], labels[:cut], frame[cut:], labels[cut:]


def run_jobs(jobs, arguments):
    """Run each job that has no saved result, and return all that have one.

    `jobs` maps a name to a function of a scratch folder. Delete a result to have it measured again.
    """
    results = {}
    for name, job in jobs.items():
        saved = arguments.work / f"{name}.json"
        if re.search(arguments.only, name):
            run_job(arguments.work / name, job)
        if saved.exists():
            results[name] = json.loads(saved.read_text())
    return results


def run_job(folder, job):
    """Save the job's result beside its folder, unless one is there."""
    saved = folder.with_name(f"{folder.name}.json")
    if not saved.exists():
        start = time.perf_counter()
        folder.mkdir(parents=True, exist_ok=True)
        saved.with_suffix(".part").write_text(json.dumps(job(folder), default=float))
        saved.with_suffix(".part").rename(saved)
        print(f"{folder}: {time.perf_counter() - start:.0f} s", flush=True)


def selections(explainer, explanations, columns=None):
    """A mask for each row. Give `columns` if training may have left some of them out."""
    names = explainer.features if columns is None else list(columns)
    if unknown := set(explainer.features) - set(names):
        raise ValueError(f"These features are not columns: {unknown}")
    return np.array([[f in e.selected_features for f in names] for e in explanations])


def stability(explainer, frame, **options):
    """The share of rows that keep their selection when the hidden values become another row's."""
    selected = selections(explainer, explainer.explain(frame, **options), frame.columns)
    others = frame.sample(frac=1, random_state=0).set_index(frame.index)
    again = explainer.explain(frame.where(selected, others), **options)
    return (selections(explainer, again, frame.columns) == selected).all(1).mean()


def jaccard(first, second):
    both, either = (first & second).sum(1), (first | second).sum(1)
    return np.where(either > 0, both / np.maximum(either, 1), 1).mean()


def median_and_range(values, form):
    return f"{np.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_table(page, name, header, rows):
    """Print a table, and put it between its markers in a page of the docs."""
    table = markdown(header, rows)
    print(table, end="\n\n")
    path = ROOT / "docs/reference" / page
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, rest = path.read_text().split(start)
    path.write_text(before + start + table + "\n" + rest[rest.index(end) :])


def measure_command(*arguments):
    """The time and peak memory of an `invase` command."""
    start = time.perf_counter()
    with subprocess.Popen([INVASE, *map(str, arguments)]) as process:
        peak, watched = 0, psutil.Process(process.pid)
        # The operating system's own peak would count this process's memory, from before the exec.
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"invase {arguments[0]} failed")
    return {"seconds": time.perf_counter() - start, "megabytes": peak / 1e6}
