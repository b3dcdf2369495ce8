"""Cyclical date features against LightGBM, and raw files with text against skrub."""

import time
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.metrics import accuracy_score, r2_score
from skrub import tabular_pipeline

from harness import LIGHTGBM, argument_parser, run_jobs, write_table
from invase_service import Explainer
from invase_training import train

# Months of training rows. Only the longer table shows a whole season twice.
HOURLY = {"hourly-6": 6, "hourly-24": 24}
LATER_MONTHS = 2
FILES = {
    "employee_salaries": ("current_annual_salary", "regression"),
    "midwest_survey": ("Census_Region", "classification"),
}


def hourly(months):
    """Rides with rush hours on workdays, a midday hump at weekends, a season and slow growth."""
    start, rng = pd.Timestamp("2023-01-01"), np.random.default_rng(0)
    end = start + pd.DateOffset(months=months)
    when = pd.date_range(start, end + pd.DateOffset(months=LATER_MONTHS), freq="h")
    hour, years = when.hour.to_numpy(), np.arange(len(when)) / (24 * 365)

    def hump(centre, width):
        return np.exp(-(((hour - centre) / width) ** 2))

    daily = np.where(when.day_of_week < 5, 3 * hump(8, 1.5) + 3 * hump(18, 2), 2 * hump(14, 4))
    rain, noise, other = rng.exponential(size=len(when)), *rng.normal(size=(2, len(when)))
    rides = daily - 0.4 * np.cos(2 * np.pi * years) + 0.3 * years - 0.4 * rain + 0.7 * noise
    frame = pd.DataFrame({"when": when, "rain": rain, "other": other, "rides": rides})
    return frame[when < end], frame[when >= end]


def hourly_peer(months, _):
    def with_parts(frame):
        parts = {part: getattr(frame.when.dt, part) for part in ("hour", "day_of_week", "month")}
        return frame.drop(columns="rides").assign(when=frame.when.astype("int64"), **parts)

    earlier, later = hourly(months)
    model = LGBMRegressor(**LIGHTGBM).fit(with_parts(earlier), earlier.rides)
    return {"score": r2_score(later.rides, model.predict(with_parts(later)))}


def hourly_ours(months, folder):
    earlier, later = hourly(months)
    return ours(earlier, later, "rides", "regression", folder)


def split_file(data, name, folder):
    """A file of three quarters of the rows, with every cell as it was, and the other quarter."""
    frame = pd.read_csv(data / f"suite/{name}.csv", dtype=str, keep_default_na=False)
    frame, cut = frame.sample(frac=1, random_state=0), len(frame) * 3 // 4
    frame[:cut].to_csv(folder / "train.csv", index=False)
    frame[cut:].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"


def file_peer(data, name, folder):
    target, task = FILES[name]
    fitted, test = map(pd.read_csv, split_file(data, name, folder))
    model = tabular_pipeline(task).fit(fitted.drop(columns=target), fitted[target])
    return {"score": score(task, test[target], model.predict(test.drop(columns=target)))}


def file_ours(data, name, folder):
    fitted, held_out = split_file(data, name, folder)
    return ours(fitted, pd.read_csv(held_out), *FILES[name], folder)


def ours(data, test, target, task, folder):
    start = time.process_time()
    train(data, target=target, task=task, out=folder / "model")
    seconds = time.process_time() - start
    predictions = Explainer.load(folder / "model").predict(test.drop(columns=target))
    predicted = [p.value if task == "regression" else p.label for p in predictions]
    return {"score": score(task, test[target], predicted), "seconds": seconds}


def score(task, truth, predicted):
    return (r2_score if task == "regression" else accuracy_score)(truth, predicted)


def main():
    arguments = argument_parser(__doc__).parse_args()
    jobs, rows = {}, []
    for name, months in HOURLY.items():
        jobs[f"rich/{name}-peer"] = partial(hourly_peer, months)
        jobs[f"rich/{name}-ours"] = partial(hourly_ours, months)
        rows.append((name, f"Hourly, {months} months", "R²", "LightGBM"))
    for name, (_, task) in FILES.items():
        jobs[f"rich/{name}-peer"] = partial(file_peer, arguments.data, name)
        jobs[f"rich/{name}-ours"] = partial(file_ours, arguments.data, name)
        rows.append((name, f"`{name}`", "R²" if task == "regression" else "Accuracy", "skrub"))
    results = run_jobs(jobs, arguments)
    if len(results) == len(jobs):
        lines = [
            [*shown, *(f"{results[f'rich/{name}-{who}']['score']:.3f}" for who in ("peer", "ours"))]
            for name, *shown in rows
        ]
        write_table("benchmarks.md", "rich", ["Table", "Score", "Peer", "Its score", "Ours"], lines)


if __name__ == "__main__":
    main()
