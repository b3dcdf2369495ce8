"""The suite: 26 public tables, each split once into rows to train on and a held-out quarter."""

import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from invase_training import train

# File, target, task, options for pandas. The rest are listed in suite/index.csv.
LOOSE = {
    "adult": (
        "adult.csv",
        "income",
        "classification",
        {"skipinitialspace": True, "na_values": "?"},
    ),
    "bank": ("bank.csv", "y", "classification", {"sep": ";"}),
    "credit": (
        "default of credit card clients.csv",
        "default payment next month",
        "classification",
        {"header": 1},
    ),
    "housing": ("housing.csv", "median_house_value", "regression", {}),
    "support2": ("support2.csv", "hospdead", "classification", {"skipinitialspace": True}),
    "telco": ("Telco-Customer-Churn.csv", "Churn", "classification", {"na_values": " "}),
    "titanic": ("titanic.csv", "Survived", "classification", {}),
    "winequality": ("winequality-white.csv", "quality", "classification", {"sep": ";"}),
}
INDEXED = """ames attrition caravan cells credit_data deliveries email employee_salaries heloc hmda
hotel_rates hpc_data leaf_id_flavia lending_club midwest_survey mlc_churn oj stackoverflow"""
NAMES = sorted([*LOOSE, *INDEXED.split()])
# Every other table, in the order of the alphabet.
DEVELOPMENT, OTHERS = NAMES[::2], NAMES[1::2]
# Speed is measured on these, which have 9, 14, 19 and 56 columns.
TIMED = ["housing", "adult", "telco", "cells"]
# Ids, free text, and the columns of support2 that leak its target.
DROPPED = ["ID", "customerID", "RespondentID", "PassengerId", "Name", "Ticket"]
DROPPED += ["death", "d.time", "slos", "sfdm2"]
DATES = {"email": "time", "employee_salaries": "date_first_hired", "hotel_rates": "arrival_date"}


@dataclass
class Table:
    """Text is categorical and dates are days, so that LightGBM can read the same frames."""

    name: str
    task: str
    frame: pd.DataFrame
    labels: np.ndarray
    """Values, or classes numbered from 0."""
    test: pd.DataFrame
    test_labels: np.ndarray

    def train(self, out, **options):
        data = self.frame.assign(label=self.labels)
        return train(data, target="label", task=self.task, out=out, **options)


def load(folder, name):
    if name in LOOSE:
        file, target, task, options = LOOSE[name]
    else:
        index = pd.read_csv(folder / "suite/index.csv", index_col="file")
        file, (target, task), options = f"suite/{name}.csv", index.loc[f"{name}.csv"], {}
    frame = pd.read_csv(folder / file, **options).drop(columns=DROPPED, errors="ignore")
    frame = frame.dropna(subset=target).sample(frac=1, random_state=0).reset_index(drop=True)
    labels = frame.pop(target).to_numpy()
    if task == "classification":
        labels = pd.factorize(labels, sort=True)[0]
    if name in DATES:
        moments = pd.to_datetime(frame[DATES[name]], utc=True)
        frame[DATES[name]] = (moments - moments.min()) / pd.Timedelta(days=1)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    cut = len(frame) * 3 // 4
    return Table(name, task, frame[:cut], labels[:cut], frame[cut:], labels[cut:])


def trained(table, work, seed=0):
    """The folder of the table's model with default settings, which all benchmarks share.

    It is trained in a process of its own, whose time and peak memory go into `cost.json`.
    """
    folder = work / "models" / f"{table.name}-{seed}"
    if not (folder / "cost.json").exists():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["invase_training.api", "torch._dynamo"])
        with ProcessPoolExecutor(1, context) as pool:
            cost = pool.submit(_cost_of_training, table, folder, seed).result()
        (folder / "cost.json").write_text(json.dumps(cost))
    return folder


def _cost_of_training(table, folder, seed):
    start = time.process_time()
    table.train(folder, seed=seed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": time.process_time() - start, "megabytes": peak / 1000}
