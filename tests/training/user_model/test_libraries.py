"""Models as their libraries save them. Each must give its library's own predictions."""

import json
import pickle

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from invase_service.errors import InvaseError, ModelRejected
from invase_training import train
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset
from tests.tree_models import LABELS, OBJECTIVES, RAW, TYPED, fit, library_outputs, saved
from tests.user_models import user_outputs


def read(model, data=RAW, **options):
    return build_dataset(Request(data, model=model, **options), Settings())


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    """The columns in another order, and one that no model takes."""
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    RAW[RAW.columns[::-1]].assign(note="x").to_csv(path, index=False)
    return path


@pytest.mark.parametrize(("library", "objective"), OBJECTIVES)
def test_a_saved_file_and_a_raw_csv_give_the_librarys_predictions(
    tmp_path, csv, library, objective
):
    model = fit(library, objective)
    dataset = read(saved(model, tmp_path), csv)
    rows = pd.concat([RAW, RAW[:5].assign(state="never seen")], ignore_index=True)
    assert user_outputs(dataset, rows) == pytest.approx(library_outputs(model, rows), rel=1e-6)
    assert dataset.table.targets.isfinite().all()


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_early_stopping_and_class_names_carry_over_from_an_estimator(library):
    model = fit(library, "early stopping")
    dataset = read(model)
    assert user_outputs(dataset, RAW) == pytest.approx(library_outputs(model, RAW), abs=1e-6)
    assert dataset.target.classes == model.classes_.tolist()


@pytest.mark.parametrize(
    ("model", "target", "options", "message"),
    [
        (
            lightgbm.LGBMRanker(n_estimators=2, verbose=-1),
            1,
            {"group": [300]},
            "ranker.*lambdarank",
        ),
        (xgboost.XGBRanker(n_estimators=2), 1, {"group": [300]}, "ranker.*rank:"),
        (xgboost.XGBRegressor(n_estimators=2), 2, {}, "multi-output"),
        (
            catboost.CatBoostRanker(iterations=2, verbose=0, allow_writing_files=False),
            1,
            {"group_id": [0] * 300},
            "ranker.*YetiRank",
        ),
        (
            catboost.CatBoostRegressor(
                2, loss_function="MultiRMSE", verbose=0, allow_writing_files=False
            ),
            2,
            {},
            "multi-output.*MultiRMSE",
        ),
        (LinearRegression(), 2, {}, "multi-output"),
        (KMeans(2), 1, {}, "neither a classifier nor a regressor"),
    ],
    ids=range(7),
)
def test_rankers_and_multi_output_models_are_rejected_by_name(model, target, options, message):
    labels = np.tile(LABELS["binary"][:, None], target).squeeze()
    with pytest.raises(InvaseError, match=message):
        read(model.fit(RAW[["net income"]], labels, **options))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_codes_without_names_are_never_guessed(tmp_path, library):
    order = ["TX", "CA", "Zürich", "NY"]
    codes = RAW[["net income"]].assign(state=RAW.state.map({n: c for c, n in enumerate(order)}))
    rows, labels = codes.to_numpy(float), LABELS["binary"]
    if library == "lightgbm":
        model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
        model.fit(rows, labels, categorical_feature=[1])
    else:
        options = {"feature_types": ["q", "c"], "enable_categorical": True}
        model = xgboost.XGBClassifier(n_estimators=5, **options).fit(rows, labels)
    names = RAW[["net income", "state"]]
    with pytest.raises(InvaseError, match="--model-categories"):
        read(model, names)
    (tmp_path / "names.json").write_text(json.dumps({"state": order}))
    dataset = read(model, names, model_categories=tmp_path / "names.json")
    assert user_outputs(dataset, names) == pytest.approx(model.predict_proba(rows), abs=1e-6)


def test_a_table_of_codes_is_rejected_where_the_model_has_names():
    with pytest.raises(InvaseError, match="names, and not their codes"):
        read(fit("lightgbm", "binary"), RAW.assign(state=TYPED.state.cat.codes))


def pipeline(final):
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((texts, ["state", "band"]), (numbers, ["net income", "age"]))
    return make_pipeline(columns, final)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (pipeline(LogisticRegression()), np.array(["no", "yes"])[LABELS["binary"]]),
        (pipeline(LinearRegression()), LABELS["amount"]),
    ],
    ids=["classes", "value"],
)
def test_a_pipeline_in_a_skops_file_is_converted(tmp_path, csv, model, labels):
    skops.io.dump(model.fit(RAW, labels), tmp_path / "model.skops")
    dataset = read(tmp_path / "model.skops", csv)
    assert dataset.model.layout.library == "onnx"
    assert user_outputs(dataset, RAW) == pytest.approx(library_outputs(model, RAW), abs=1e-5)
    assert dataset.target.classes == list(getattr(model, "classes_", []))


def test_an_estimator_fitted_on_an_array_is_converted():
    rows = RAW[["net income", "tier"]]
    model = RandomForestRegressor(5, random_state=0).fit(rows.to_numpy(), LABELS["amount"])
    outputs = user_outputs(read(model, rows), rows)[:, 0]
    assert outputs == pytest.approx(model.predict(rows.to_numpy()), rel=1e-5)


def test_a_text_pipeline_needs_no_locale():
    rows = pd.DataFrame({"note": RAW.state.fillna("none") + " Office " + RAW.band})
    columns = make_column_transformer((TfidfVectorizer(), "note"))
    model = make_pipeline(columns, LogisticRegression()).fit(rows[:], LABELS["binary"])
    ascii_rows = rows[rows.note.map(str.isascii)]
    outputs = user_outputs(read(model, ascii_rows), ascii_rows)
    assert outputs == pytest.approx(model.predict_proba(ascii_rows), abs=1e-5)


def test_what_converts_wrongly_is_called_instead_and_says_so(csv):
    model = HistGradientBoostingClassifier(max_iter=5).fit(TYPED, LABELS["binary"])
    dataset = read(model, csv)
    assert dataset.model is None
    assert "not_converted" in [finding.code for finding in dataset.findings]
    expected = model.predict_proba(TYPED)[dataset.audit_rows]
    assert dataset.audit_targets.numpy() == pytest.approx(expected, abs=1e-6)
    assert dataset.table.query


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 3), ("xz", 3)])
def test_a_pickle_is_loaded_only_when_trusted_and_never_bundled(tmp_path, compress):
    path = tmp_path / "model.bin"
    joblib.dump(Trap(tmp_path / "ran"), path, compress)
    with pytest.raises(InvaseError, match="--trust-pickle"):
        read(path)
    assert not (tmp_path / "ran").exists()
    joblib.dump(fit("lightgbm", "binary"), path, compress)
    assert read(path, trust_pickle=True).model.content.startswith(b"tree")


def test_a_skops_file_that_names_other_code_needs_trust(tmp_path):
    model = make_pipeline(FunctionTransformer(pickle.dumps), LogisticRegression())
    skops.io.dump(model, tmp_path / "model.skops")
    with pytest.raises(InvaseError, match=r"pickle\.dumps.*--trust-pickle"):
        read(tmp_path / "model.skops")


def test_an_mlflow_alias_is_resolved_and_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    import mlflow

    model = fit("lightgbm", "binary")
    with mlflow.start_run() as run:
        options = {"registered_model_name": "loans", "pip_requirements": []}
        mlflow.lightgbm.log_model(model.booster_, name="model", **options)
    mlflow.MlflowClient().set_registered_model_alias("loans", "live", "1")
    mlflow.lightgbm.save_model(model, tmp_path / "folder", pip_requirements=[])
    run_id = run.info.run_id
    for name, version, expected_run in [
        ("models:/loans@live", "1", run_id),
        ("models:/loans/1", "1", run_id),
        (f"runs:/{run_id}/model", None, run_id),
        (tmp_path / "folder", None, None),
    ]:
        dataset = read(name)
        assert user_outputs(dataset, RAW) == pytest.approx(library_outputs(model, RAW))
        source, uri = dataset.model_source, name if expected_run else None
        assert (source.uri, source.version, source.run) == (uri, version, expected_run)
    with pytest.raises(InvaseError, match="MLflow cannot fetch models:/loans@gone"):
        read("models:/loans@gone")


def test_an_estimator_as_predictions_is_called(tmp_path):
    rows = RAW[["net income"]]
    model = LogisticRegression().fit(rows, np.array(["no", "yes"])[LABELS["binary"]])
    explainer = train(rows, predictions=model, out=tmp_path, effort=0.02)
    assert [p.label for p in explainer.predict([{"net income": x} for x in (-2, 2)])] == [
        "no",
        "yes",
    ]


@pytest.mark.parametrize(
    ("written", "fitted"),
    [
        ([" a", " b"], [" a", " b"]),
        (["TRUE", "FALSE"], ["True", "False"]),
        (["1", "2"], ["1.0", "2.0"]),
        (["01", "02"], ["1", "2"]),
        (["5%", "10%"], ["5%", "10%"]),
    ],
    ids=["padded", "booleans", "floats", "zeros", "percentages"],
)
def test_categories_reach_a_model_as_pandas_spelt_them(tmp_path, written, fitted):
    labels = LABELS["binary"]
    rows = pd.DataFrame({"x": RAW["net income"], "kind": np.array(fitted, object)[labels]})
    table = rows.assign(kind=np.array(written)[labels])
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    models = [catboost.CatBoostClassifier(3, cat_features=["kind"], **options)]
    if written == fitted:
        encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind"]))
        models.append(make_pipeline(encoder, LogisticRegression()))
    for model in models:
        dataset = read(model.fit(rows, labels), path)
        assert user_outputs(dataset, table) == pytest.approx(model.predict_proba(rows), abs=1e-6)
        assert not dataset.findings


def test_catboost_reports_a_column_whose_values_it_does_not_know():
    dataset = read(fit("catboost", "Logloss"), RAW.assign(band=RAW.band.str[0]))
    [finding] = dataset.findings
    assert (finding.code, "'band'" in finding.message) == ("category_codes", True)


@pytest.mark.parametrize(
    "model", [lightgbm.LGBMRegressor(n_estimators=3, verbose=-1), LinearRegression()]
)
def test_the_scale_of_percentages_is_never_guessed(model):
    rows = pd.DataFrame({"rate": RAW.tier / 100})
    table = pd.DataFrame({"rate": RAW.tier.astype(str) + "%"})
    model.fit(rows, RAW.tier)
    if isinstance(model, LinearRegression):
        table = table.to_dict("list")
    with pytest.raises(InvaseError, match="holds percentages"):
        read(model, table)
    outputs = user_outputs(read(model, table, numeric=["rate"]), table)
    assert outputs[:, 0] == pytest.approx(model.predict(rows))


def test_a_damaged_lightgbm_file_is_an_error_but_windows_line_ends_are_not(tmp_path):
    model = fit("lightgbm", "binary")
    path = saved(model, tmp_path)
    whole = path.read_bytes()
    at = whole.index(b"Tree=2")
    for damaged in (whole[: at + 50], whole[:at] + whole[at + 50 :], whole[:-500]):
        path.write_bytes(damaged)
        with pytest.raises(InvaseError, match="damaged or incomplete"):
            read(path)
    path.write_bytes(whole.replace(b"\n", b"\r\n"))
    assert user_outputs(read(path), RAW) == pytest.approx(library_outputs(model, RAW))


def test_fractions_are_not_taken_for_the_codes_of_a_similar_category_column():
    rows = pd.DataFrame({"monthly": RAW.tier / 2, "total": RAW.tier / 2 + RAW.age.isna()})
    typed = rows.astype({"total": "category"})
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(typed, LABELS["amount"])
    assert user_outputs(read(model, rows), rows)[:, 0] == pytest.approx(model.predict(typed))


def test_columns_that_a_pipeline_drops_are_not_needed(csv):
    kept = make_column_transformer((StandardScaler(), ["tier", "net income"]))
    model = make_pipeline(kept, LinearRegression()).fit(RAW, LABELS["amount"])
    dataset = read(model, csv, drop=["state"])
    outputs = user_outputs(dataset, RAW[["net income", "tier"]])
    assert outputs[:, 0] == pytest.approx(model.predict(RAW), abs=1e-5)


def test_a_poor_selection_fails_strict_only_if_the_reasons_rest_on_it(tmp_path):
    options = {"model": fit("lightgbm", "binary"), "out": tmp_path, "penalty": 5, "effort": 0.01}
    findings = train(RAW, strict=True, **options).metrics["findings"]
    assert {f["code"]: f["seriousness"] for f in findings}["poor_fidelity"] == "caution"
    with pytest.raises(ModelRejected, match="selections lose"):
        train(RAW, strict=True, attribution="selection", **options)
