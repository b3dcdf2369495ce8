"""Small boosted trees, fitted on categories and missing values as their libraries' users do."""

from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost

_rng, ROWS = np.random.default_rng(0), 300
RAW = pd.DataFrame(
    {
        "net income": _rng.normal(size=ROWS).round(3),
        "state": pd.Series(
            _rng.choice(["CA", "NY", "TX", "Zürich", None], ROWS), dtype=object
        ).fillna(np.nan),
        "age": np.where(_rng.random(ROWS) < 0.2, np.nan, _rng.integers(1, 5, ROWS)),
        "tier": _rng.integers(1, 5, ROWS),
        "band": _rng.choice(["low", "high"], ROWS),
    }
)
DTYPES = {
    "state": pd.CategoricalDtype(["CA", "NY", "TX", "Zürich"]),
    "tier": pd.CategoricalDtype([1, 2, 3, 4]),
    "band": pd.CategoricalDtype(["low", "high"], ordered=True),
}
TYPED = RAW.astype(DTYPES)
_score = RAW["net income"] + 2 * RAW.state.isna() - 2 * (RAW.state == "Zürich") + RAW.age.isna()
_score = (_score + (RAW.tier == 2) + (RAW.band == "high") + _rng.normal(size=ROWS) / 2).to_numpy()
LABELS = {
    "binary": (_score > 1) * 1,
    "classes": np.digitize(_score, [0, 1.5]),
    "amount": np.exp(_score / 2),
    "share": 1 / (1 + np.exp(-_score)),
}
_LABELS_OF = {
    "lightgbm": {
        "binary": "binary",
        "multiclass": "classes",
        "multiclassova": "classes",
        **dict.fromkeys(["regression", "poisson", "tweedie", "gamma"], "amount"),
    },
    "xgboost": {
        "binary:logistic": "binary",
        "multi:softprob": "classes",
        "multi:softmax": "classes",
        "reg:logistic": "share",
        **dict.fromkeys(
            ["reg:squarederror", "count:poisson", "reg:tweedie", "reg:gamma"], "amount"
        ),
    },
    "catboost": {
        "Logloss": "binary",
        "MultiClass": "classes",
        "MultiClassOneVsAll": "classes",
        **dict.fromkeys(["RMSE", "Poisson", "Tweedie:variance_power=1.5"], "amount"),
    },
}
OBJECTIVES = [(library, objective) for library in _LABELS_OF for objective in _LABELS_OF[library]]


def as_fitted(library, rows):
    """The rows in the dtypes that the model was fitted on."""
    if library == "catboost":
        return rows.fillna({"state": "missing"})
    known = rows.state.where(rows.state.isin(DTYPES["state"].categories))
    return rows.assign(state=known).astype(DTYPES) if library != "sklearn" else rows


@cache
def fit(library, objective):
    stops = objective == "early stopping"
    objective = next(iter(_LABELS_OF[library])) if stops else objective
    kind, rows = _LABELS_OF[library][objective], as_fitted(library, RAW)
    labels, is_classifier = LABELS[kind], kind in ("binary", "classes")
    if stops and library != "xgboost":
        labels = np.array(["no", "yes"])[labels]
    settings = {"n_estimators": 60 if stops else 8, "learning_rate": 0.9 if stops else 0.3}
    settings |= {"early_stopping_rounds": 5} if stops else {}
    if library == "lightgbm":
        make = lightgbm.LGBMClassifier if is_classifier else lightgbm.LGBMRegressor
        model = make(objective=objective, verbose=-1, n_jobs=1, min_data_per_group=5, **settings)
    elif library == "xgboost":
        make = xgboost.XGBClassifier if is_classifier else xgboost.XGBRegressor
        model = make(objective=objective, enable_categorical=True, n_jobs=1, **settings)
    else:
        make = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
        settings |= {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = make(loss_function=objective, cat_features=list(DTYPES), **settings)
    checks = {"eval_set": [(rows[200:], labels[200:])]} if stops else {}
    return model.fit(rows[:200], labels[:200], **checks)


def library_of(model):
    return type(model).__module__.partition(".")[0]


def saved(model, folder):
    names = {"lightgbm": "model.txt", "xgboost": "model.json", "catboost": "model.cbm"}
    path = folder / names[library_of(model)]
    getattr(model, "booster_", model).save_model(path)
    return path


def library_outputs(model, rows):
    predict = getattr(model, "predict_proba", model.predict)
    return np.asarray(predict(as_fitted(library_of(model), rows)), float).reshape(len(rows), -1)
