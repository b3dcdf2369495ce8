"""The main benchmark, on the suite's 26 tables. Writes tables in the docs, and can resume.

A job's name is KIND/TABLE. The kind `judge` does not depend on the product. After a change to it,
delete only `ours` and `models` from the work folder.
"""

import pickle
from functools import partial
from unittest.mock import patch

import scoring
import suite
from harness import argument_parser, run_job, run_jobs, selections
from invase_training import train
from invase_training.core import settings
from invase_training.core.config import StagedConfig
from invase_training.methods.table.effects import full_model
from judge import Judge, top
from real_tables_report import report


def judge_job(data, name, folder):
    table = suite.load(data, name)
    judge = Judge(table)
    (folder / "judge.pickle").write_bytes(pickle.dumps(judge))
    predicted = judge.model(table.test)
    is_multiclass = predicted.ndim > 1 and predicted.shape[1] > 2
    return {
        "regression": judge.regression,
        "columns": table.frame.shape[1],
        "lightgbm": scoring.score(table, predicted),
        "lightgbm_accuracy": scoring.accuracy(table, predicted) if is_multiclass else None,
    }


def explained_job(data, work, name, folder):
    """We and TreeSHAP explain the judge's reference, with as many features a row."""
    saved = work / "judge" / name
    run_job(saved, partial(judge_job, data, name))
    judge = pickle.loads((saved / "judge.pickle").read_bytes())
    table = suite.load(data, name)
    # No selection depends on the networks for effects, which take most of the time to train.
    brief = StagedConfig(effect_rows=0, effect_steps=0, shap_steps=0)
    with patch.object(settings, "CONFIG", brief), patch.object(full_model, "CALLS", 10_000):
        explainer = train(
            table.frame, predictions=judge.model, task=table.task, out=folder / "model"
        )
    result = {}
    for kind, until_agreed in {"default": False, "agreed": True}.items():
        explanations = explainer.explain(judge.rows, until_agreed=until_agreed)
        selected = selections(explainer, explanations, judge.rows.columns)
        size = selected.sum(1).mean()
        result |= {
            f"{kind}_size": size,
            f"{kind}_kl": judge.divergence(selected),
            f"{kind}_shap": judge.divergence(top(judge.tree_shap, size)),
        }
    return result


def our_jobs(data, work):
    jobs = {}
    for name in suite.DEVELOPMENT + suite.OTHERS:
        jobs[f"ours/labels/{name}"] = partial(scoring.model_job, data, work, name)
        jobs[f"ours/explained/{name}"] = partial(explained_job, data, work, name)
    return jobs


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    run_jobs(our_jobs(arguments.data, arguments.work), arguments)
    report(arguments.work, publish=not arguments.only)
