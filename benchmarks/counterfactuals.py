"""Counterfactuals beside DiCE's (`pip install dice-ml`), for LightGBM and MLP user models."""

import contextlib
import io
import itertools
import signal
import time
from functools import partial

import dice_ml
import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import suite
from harness import LIGHTGBM, argument_parser, run_jobs, write_table
from invase_training import train

# For each table: the class to reach, the columns that are fixed, and those that can only rise.
TABLES = {
    "adult": (1, "race sex gender native-country relationship marital-status fnlwgt", "age"),
    "attrition": (
        0,
        "Gender MaritalStatus EducationField NumCompaniesWorked",
        "Age TotalWorkingYears",
    ),
    "credit_data": (1, "Marital Records", "Age Seniority"),
    "heloc": (1, "ExternalRiskEstimate", "MSinceOldestTradeOpen AverageMInFile NumTotalTrades"),
    "mlc_churn": (0, "state area_code", "account_length"),
    "telco": (0, "gender SeniorCitizen Partner Dependents TotalCharges", "tenure"),
}
ROWS, DICE_ROWS, TRAINING_ROWS, DICE_SECONDS, EFFORT = 60, 12, 5000, 2, 0.3


class Task:
    """A table without missing values, which DiCE cannot take, and a model fitted on it."""

    def __init__(self, data, name, kind):
        table = suite.load(data, name)
        self.goal, fixed, rising = TABLES[name]
        complete = table.frame.notna().all(axis=1)
        self.frame, labels = (
            table.frame[complete][:TRAINING_ROWS],
            table.labels[complete][:TRAINING_ROWS],
        )
        self.labels, self.categories = labels, list(self.frame.select_dtypes("category"))
        self.numbers = [column for column in self.frame if column not in self.categories]
        self.constraints = {c: "fixed" for c in fixed.split() if c in self.frame}
        self.constraints |= dict.fromkeys(rising.split(), "up")
        self.free = [column for column in self.frame if self.constraints.get(column) != "fixed"]
        self.model = lightgbm.LGBMClassifier(**LIGHTGBM)
        if kind == "mlp":
            steps = (
                (StandardScaler(), self.numbers),
                (OneHotEncoder(handle_unknown="ignore"), self.categories),
            )
            network = MLPClassifier(hidden_layer_sizes=(64, 32), max_iter=40, random_state=0)
            self.model = make_pipeline(
                make_column_transformer(*steps[: 1 + bool(self.categories)]), network
            )
        self.model.fit(self.frame, labels)
        self.held_out = table.test.dropna()
        self.rows = self.held_out[~self.reaches(self.held_out)][:ROWS]

    def typed(self, rows):
        return rows.astype(
            {c: self.frame[c].dtype if c in self.categories else float for c in self.frame}
        )

    def predict_proba(self, rows):
        return self.model.predict_proba(self.typed(rows))

    def predict(self, rows):
        return self.predict_proba(rows).argmax(1)

    def reaches(self, rows):
        return self.predict(rows) == self.goal

    def distances(self, row, others):
        """For each column: the difference in percentiles, or 1 for another category."""
        parts = {c: (others[c].astype(object) != row[c]).to_numpy(float) for c in self.categories}
        for column in self.numbers:
            ordered = np.sort(self.frame[column])
            values = np.array([row[column], *others[column]], float)
            ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
            parts[column] = abs(ranks[1:] - ranks[0]) / len(ordered)
        return pd.DataFrame(parts)

    def judge(self, row, new):
        if new is None:
            return {"solved": False}
        frame = pd.DataFrame([new])
        changed = [
            c
            for c in row
            if (
                str(new[c]) != str(row[c])
                if c in self.categories
                else not np.isclose(float(new[c]), row[c])
            )
        ]
        obeys = all(
            c in self.free and (c not in self.constraints or float(new[c]) > row[c])
            for c in changed
        )
        return {
            "solved": True,
            "valid": bool(obeys and self.reaches(frame)[0]),
            "changes": len(changed),
            "distance": float(self.distances(row, frame).sum(axis=1)[0]),
            "nearest": float(
                self.distances(new, self.held_out.drop(self.rows.index)).sum(axis=1).min()
            ),
        }

    def fewest(self, row, most):
        """By exhaustive search: 100 percentiles for one change, and 12 for each of two."""
        for size, steps in [(1, 100), (2, 12)][:most]:
            values = {}
            for column in self.free:
                seen = self.frame[column]
                if column in self.numbers:
                    seen = pd.Series(np.quantile(seen, np.linspace(0, 1, steps), method="nearest"))
                    seen = seen[seen > row[column]] if column in self.constraints else seen
                values[column] = seen.unique().tolist()
            trials = [
                row | dict(zip(columns, new, strict=True))
                for columns in itertools.combinations(self.free, size)
                for new in itertools.product(*map(values.get, columns))
            ]
            if self.reaches(pd.DataFrame(trials)).any():
                return size
        return None


def ours(task, folder):
    explainer = train(task.frame, model=task.model, out=folder, effort=EFFORT)
    start = time.process_time()
    results = explainer.counterfactuals(task.rows, task.goal, constraints=task.constraints)
    seconds = (time.process_time() - start) / len(task.rows)
    judged = []
    for row, result in zip(task.rows.to_dict("records"), results, strict=True):
        new = row | {c.feature: c.to for c in result.options[0].changes} if result.options else None
        found = task.judge(row, new)
        # The search need only look for something smaller than what was found.
        size = found.get("changes", 3)
        fewest = task.fewest(row, size - 1) or (size if size <= 2 else None)
        judged.append(
            found | {"seconds": seconds, "fewest": fewest and fewest == found.get("changes")}
        )
    return judged


class OutOfTime(BaseException):
    """It must pass DiCE's own handlers."""


def _stop(*_):
    raise OutOfTime


def dice(task, method):
    plain = task.frame.astype(dict.fromkeys(task.categories, object))
    data = dice_ml.Data(
        dataframe=plain.assign(y=task.labels), continuous_features=task.numbers, outcome_name="y"
    )
    explainer = dice_ml.Dice(data, dice_ml.Model(model=task, backend="sklearn"), method=method)
    signal.signal(signal.SIGPROF, _stop)
    judged = []
    for row in task.rows[:DICE_ROWS].to_dict("records"):
        rising = [column for column, rule in task.constraints.items() if rule == "up"]
        ranges = {c: [row[c], max(row[c], plain[c].max())] for c in rising}
        options = {
            "desired_class": task.goal,
            "features_to_vary": task.free,
            "permitted_range": ranges,
        }
        start, new = time.process_time(), None
        signal.setitimer(signal.ITIMER_PROF, DICE_SECONDS)
        # It raises an error when it finds nothing.
        with contextlib.suppress(OutOfTime, Exception), contextlib.redirect_stderr(io.StringIO()):
            query = pd.DataFrame([row]).astype(plain.dtypes)
            [found] = explainer.generate_counterfactuals(query, 1, **options).cf_examples_list
            best = (
                found.final_cfs_df
                if found.final_cfs_df_sparse is None
                else found.final_cfs_df_sparse
            )
            signal.setitimer(signal.ITIMER_PROF, 0)
            new = best.drop(columns="y").iloc[0].to_dict()
        signal.setitimer(signal.ITIMER_PROF, 0)
        seconds = time.process_time() - start
        judged.append(task.judge(row, new) | {"seconds": seconds})
    return judged


def measure(data, name, kind, folder):
    task = Task(data, name, kind)
    return {
        "ours": ours(task, folder),
        "random": dice(task, "random"),
        "genetic": dice(task, "genetic"),
    }


def report(results):
    rows = pd.DataFrame(
        {"job": job, "method": method, "row": at, **row}
        for job, methods in results.items()
        for method, judged in methods.items()
        for at, row in enumerate(judged)
    )
    shared = rows[rows.row < DICE_ROWS]
    seconds = shared.pivot_table("seconds", "job", "method")
    lines = []
    for method, title in {
        "ours": "This service",
        "random": "DiCE, random",
        "genetic": "DiCE, genetic",
    }.items():
        own = shared[shared.method == method]
        solved, found = own.groupby("job").solved.mean(), own[own.solved]
        ratio = seconds[method] / seconds.ours
        lines.append(
            [
                title,
                f"{solved.mean():.0%} (worst {solved.min():.0%})",
                f"{found.valid.astype(bool).mean():.0%}",
                *(f"{found[key].mean():.2f}" for key in ("changes", "distance", "nearest")),
                f"{ratio.median():.0f} ({ratio.min():.0f} to {ratio.max():.0f})",
            ]
        )
    header = [
        "Method",
        "Solved",
        "Valid",
        "Changes",
        "Distance",
        "To the nearest row",
        "CPU time over ours",
    ]
    write_table("benchmarks.md", "counterfactuals", header, lines)
    own = rows[rows.method == "ours"]
    fewest, found = own.fewest.dropna().astype(bool), own[own.solved]
    lines = [
        ["Solved", f"{len(found)} of {len(own)}"],
        ["Valid, and within the constraints", f"{found.valid.sum()} of {len(found)}"],
        ["Fewest changes, where one or two are enough", f"{fewest.sum()} of {len(fewest)}"],
        [
            "CPU time a row",
            f"{1000 * seconds.ours.min():.1f} to {1000 * seconds.ours.max():.1f} ms",
        ],
    ]
    write_table("benchmarks.md", "counterfactuals-all", ["On all rows", "Result"], lines)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    arguments.work /= "counterfactuals"
    jobs = {
        f"{t}-{k}": partial(measure, arguments.data, t, k)
        for t in TABLES
        for k in ("lightgbm", "mlp")
    }
    report(run_jobs(jobs, arguments))
