"""The measurements of a suite model that was trained on the true labels."""

import json

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

import suite
from harness import selections, stability
from invase_service import Explainer
from stages import SEEDS, Experiment

BUDGET = 3


def score(table, predicted):
    """R², or the mean one-vs-rest AUROC. `predicted` has a column for each class."""
    if table.task == "regression":
        return r2_score(table.test_labels, predicted)
    return np.mean([roc_auc_score(table.test_labels == c, p) for c, p in enumerate(predicted.T)])


def numbers(table, predictions):
    if table.task == "regression":
        return np.array([p.value for p in predictions])
    classes = [str(label) for label in np.unique(table.labels)]
    return np.array([[p.probabilities.get(c, 0.0) for c in classes] for p in predictions])


def tails(table, predictions):
    low, high = np.array([p.interval for p in predictions]).T
    return {
        "below": np.mean(table.test_labels < low),
        "above": np.mean(table.test_labels > high),
        "impossible": np.mean(low < 0) if table.labels.min() > 0 else 0.0,
    }


def model_job(data, work, name, folder):
    table = suite.load(data, name)
    model = suite.trained(table, work)
    explainer = Explainer.load(model)
    explanations = explainer.explain(table.test)
    selected = selections(explainer, explanations, table.test.columns)
    np.save(folder / "selected-0.npy", selected)
    full = [e.full_prediction for e in explanations]
    masked = [e.masked_prediction for e in explanations]
    result = json.loads((model / "cost.json").read_text()) | {
        "seeds": [seed_figures(table, selected, numbers(table, full), numbers(table, masked))],
        "stability": stability(explainer, table.test),
        "budget_stability": stability(explainer, table.test, max_features=BUDGET),
    }
    for kind, predictions in {"full": full, "masked": masked}.items():
        if table.task == "regression":
            result |= {f"{kind}_{key}": share for key, share in tails(table, predictions).items()}
    experiment = Experiment(table)
    for seed in SEEDS[1:]:
        trained = experiment.train(seed)
        selected = experiment.selected(trained.selector, trained.predictor.used)
        np.save(folder / f"selected-{seed}.npy", selected)
        result["seeds"].append(seed_figures(table, selected, *experiment.predictions(trained)))
    return result


def seed_figures(table, selected, full, masked):
    figures = {"size": selected.sum(1).mean(), "share": selected.mean()}
    figures |= {"full": score(table, full), "masked": score(table, masked)}
    if table.task == "classification":
        figures["agrees"] = np.mean(full.argmax(1) == masked.argmax(1))
        figures["accuracy"] = accuracy(table, masked)
    return figures


def accuracy(table, predicted):
    return np.mean(np.unique(table.labels)[predicted.argmax(1)] == table.test_labels)
