"""LightGBM, XGBoost and CatBoost in their own formats: exactness, and the cost of exact SHAP.

Each model is trained from its saved file and a CSV, by the command. Woodelf and shapiq are timed
too if they are installed (`pip install woodelf_explainer shapiq`).
"""

import time
from functools import partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost

import suite
from harness import argument_parser, run_jobs, write_table
from invase_service import Explainer
from invase_service.cli import main
from invase_service.loading import load_version
from invase_service.modalities.modality import Limits

TABLES = ["credit_data", "employee_salaries", "hpc_data", "telco"]
FILES = {"lightgbm": "model.txt", "xgboost": "model.json", "catboost": "model.cbm"}
TREES, TIMED_ROWS, REPEATS, SHAPIQ_ROWS = 200, 1000, 3, 3


def fitted(library, table):
    """The model, and a function that gives rows the dtypes that it was fitted on."""
    categories = list(table.frame.select_dtypes("category"))
    is_classifier = table.task == "classification"
    if library == "catboost":
        make = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
        options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = make(TREES, cat_features=categories, **options)

        def typed(rows):
            return rows.assign(**{c: rows[c].astype(object).fillna("missing") for c in categories})

        return model.fit(typed(table.frame), table.labels), typed
    if library == "lightgbm":
        make = lightgbm.LGBMClassifier if is_classifier else lightgbm.LGBMRegressor
        model = make(n_estimators=TREES, learning_rate=0.05, n_jobs=1, verbose=-1)
    else:
        make = xgboost.XGBClassifier if is_classifier else xgboost.XGBRegressor
        model = make(n_estimators=TREES, learning_rate=0.05, enable_categorical=True, n_jobs=1)
    return model.fit(table.frame, table.labels), lambda rows: rows


def own_call(library, model, rows):
    if library == "lightgbm":
        return model.predict(rows, pred_contrib=True, num_threads=1)
    if library == "xgboost":
        data = xgboost.DMatrix(rows, enable_categorical=True, nthread=1)
        return model.get_booster().predict(data, pred_contribs=True)
    pool = catboost.Pool(rows, cat_features=model.get_cat_feature_indices())
    return model.get_feature_importance(pool, "ShapValues", thread_count=1)


def cpu_seconds(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def measure(data, name, library, folder):
    table = suite.load(data, name)
    model, typed = fitted(library, table)
    getattr(model, "booster_", model).save_model(folder / FILES[library])
    table.frame.to_csv(folder / "rows.csv", index=False)
    # The effort changes neither the full prediction nor the exact values.
    options = ["--model", folder / FILES[library], "--out", folder / "bundle", "--effort", "0.05"]
    assert main(list(map(str, ["train", folder / "rows.csv", *options]))) == 0
    version = folder / "bundle" / Explainer.load(folder / "bundle").version
    explainer, rows = Explainer(*load_version(version, Limits(threads=1))), table.test

    is_classifier = table.task == "classification"
    predictions = explainer.predict(rows)
    if is_classifier:
        ours = [list(prediction.probabilities.values()) for prediction in predictions]
        prediction_error = abs(ours - model.predict_proba(typed(rows))).max()
    else:
        prediction_error = abs([p.value for p in predictions] - model.predict(typed(rows))).max()
    expected = shap.TreeExplainer(model).shap_values(typed(rows[:200]))
    expected = expected[..., 1] if expected.ndim == 3 else expected
    explanations = explainer.explain(rows[:200], reasons=True, toward=1 if is_classifier else None)
    raw = pd.DataFrame([{r.feature: r.raw_effect for r in e.reasons.items} for e in explanations])
    shap_error = abs(raw.reindex(columns=rows.columns).fillna(0).to_numpy() - expected).max()

    timed = rows[:TIMED_ROWS]
    calls = (
        partial(explainer.explain_frame, timed, reasons=4),
        partial(own_call, library, model, typed(timed)),
    )
    ours, theirs = np.min([[cpu_seconds(call)[0] for call in calls] for _ in range(REPEATS)], 0)
    return {"prediction": float(prediction_error), "shap": float(shap_error), "cost": ours / theirs}


def peers(data, name, folder):
    """On LightGBM, with categories as numbers, which both peers can take, and as categories."""
    import shapiq
    from woodelf import WoodelfExplainer

    table, results = suite.load(data, name), {}
    codes = {c: table.frame[c].cat.codes for c in table.frame.select_dtypes("category")}
    rows = table.frame.assign(**codes).astype(float).set_axis(range(table.frame.shape[1]), axis=1)
    rows = rows.rename(columns="x{}".format)
    for kind in ("numbers", "categories"):
        model = lightgbm.LGBMRegressor(n_estimators=TREES, learning_rate=0.05, n_jobs=1, verbose=-1)
        split_on = [f"x{table.frame.columns.get_loc(c)}" for c in codes if kind == "categories"]
        model.fit(rows, table.labels, categorical_feature=split_on)
        seconds, expected = cpu_seconds(partial(own_call, "lightgbm", model, rows))

        def woodelf(model=model):
            return np.asarray(WoodelfExplainer(model).shap_values(rows, verbose=False))

        def by_shapiq(model=model):
            explainer = shapiq.TreeExplainer(model, max_order=1, min_order=1, index="SV")
            some = rows.to_numpy()[:SHAPIQ_ROWS]
            return np.array([explainer.explain(row).get_n_order_values(1) for row in some])

        for peer, work in {"Woodelf": woodelf, "shapiq": by_shapiq}.items():
            try:
                taken, values = cpu_seconds(work)
                speed = seconds / len(rows) / (taken / len(values))
                error = abs(values - expected[: len(values), :-1]).max()
                outcome = f"{speed:.2g} times its speed; largest difference {error:.0e}"
            except Exception as error:
                outcome = f"fails with {type(error).__name__}"
            results[f"{peer}, {kind}"] = outcome
    return results


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    arguments.work /= "tree_models"
    jobs = {f"{lib}-{t}": partial(measure, arguments.data, t, lib) for lib in FILES for t in TABLES}
    results = run_jobs(jobs | {"peers": partial(peers, arguments.data, "credit_data")}, arguments)
    lines = []
    for library in FILES:
        found = pd.DataFrame([r for job, r in results.items() if job.startswith(library)])
        costs = f"{found.cost.median():.2f} ({found.cost.min():.2f} to {found.cost.max():.2f})"
        lines.append([library, f"{found.prediction.max():.0e}", f"{found.shap.max():.0e}", costs])
    header = ["Library", "Largest error of `full_prediction`", "Of `raw_effect`", "Cost"]
    write_table("benchmarks.md", "tree-models", header, lines)
    if "peers" in results:
        write_table("benchmarks.md", "tree-peers", ["Peer", "Result"], results["peers"].items())
