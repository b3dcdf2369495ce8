"""Train the small bundles that pin the current format, and record their explanations.

Run it as `python -m scripts.build_fixtures`. It only adds: a fixture that exists is left alone.
"""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from invase_service.bundle.formats import FORMAT_VERSION
from invase_training import train
from tests.reviews import reviews, tiny_encoder
from tests.support import FIXTURES, TITLES, encoded, spotted, spotted_folder, tiny_backbone
from tests.tree_models import RAW, fit

OPTIONS = {"contributions": True, "reasons": True}
ROWS = [
    {"size": 3.5, "since": "05/03/2024", "kind": "a", "member": False},
    {"size": None, "since": "2031-01-01", "kind": "never seen", "member": True},
    {"size": 80, "since": "28/11/2023", "kind": "c", "member": None},
]


def table():
    rng, rows = np.random.default_rng(0), 300
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(3, size=rows).round(1)),
            "since": days.strftime("%d/%m/%Y"),
            "kind": rng.choice(["a", "b", "c"], rows),
            "member": rng.random(rows) < 0.4,
        }
    )
    score = frame["size"].fillna(1) / 2 + (frame.kind == "a") - frame.member + (days.year - 2024)
    return frame, score + 0.4 * rng.normal(size=rows)


def classification(out, scratch):
    frame, score = table()
    options = {"positive": True, "cutoff": 0.4, "effort": 0.5}
    return train(frame.assign(y=score > 1), target="y", out=out, **options), ROWS


def regression(out, scratch):
    frame, score = table()
    return train(frame.assign(y=100 * np.exp(score / 2)), target="y", out=out, effort=0.5), ROWS


def worded(out, scratch):
    """It also has a text column, and a date with cyclical features."""
    frame, score = table()
    frame["title"] = np.random.default_rng(2).choice(TITLES, len(frame))
    frame.loc[::7, "size"] = -9
    score += 2 * frame.title.str.startswith("Chief") - 2 * (frame["size"] == -9)
    wording = {
        "features": {
            "size": {"label": "Size", "special": {"-9": "no record"}},
            "member": {"shown": False},
        },
        "groups": {"G": {"label": "History", "features": ["since", "kind"]}},
    }
    explainer = train(frame.assign(y=score), target="y", out=out, wording=wording, effort=0.5)
    changes = [{"title": "Chief Nurse", "size": -9}, {"title": "Cheif Pilot"}, {"title": None}]
    return explainer, [row | change for row, change in zip(ROWS, changes, strict=True)]


def user_model(out, scratch):
    frame, score = table()
    frame = frame[["size", "member"]].fillna(1).astype("float32")
    fitted = LogisticRegression().fit(frame, score > 1)
    (scratch / "model.onnx").write_bytes(to_onnx(fitted, frame.to_numpy()[:1]).SerializeToString())
    explainer = train(frame, model=scratch / "model.onnx", out=out, effort=0.2)
    return explainer, [{"size": 3.5, "member": 0}, {"size": 0.2, "member": 1}]


def trees(library, objective):
    def build(out, scratch):
        rows = RAW.astype(object).where(RAW.notna(), None)[:4].to_dict("records")
        return train(RAW, model=fit(library, objective), out=out, effort=0.1), rows

    build.__name__ = library
    return build


def image(out, scratch):
    rng = np.random.default_rng(1)
    images, backbone = spotted_folder(scratch / "images"), tiny_backbone(scratch / "backbone")
    instances = [{"image": encoded(spotted(c, rng, (24, 16))[0])} for c in ("red", "blue")]
    return train(images, out=out, backbone=backbone, effort=0.4), instances


def text(out, scratch):
    options = {"text": "review", "backbone": tiny_encoder(scratch / "encoder")}
    texts = ["The soup was NOT good,\nmy friend", "ze\u0301ro 👍🏽 for lunch", ""]
    return train(reviews(400), target="mood", out=out, **options), [{"review": t} for t in texts]


TREES = (
    trees("lightgbm", "binary"),
    trees("xgboost", "multi:softprob"),
    trees("catboost", "Poisson"),
)
for build in (classification, regression, worded, user_model, image, text, *TREES):
    folder = FIXTURES / f"format-{FORMAT_VERSION}" / build.__name__
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            explainer, instances = build(folder, Path(scratch))
        explanations = [asdict(one) for one in explainer.explain(instances, **OPTIONS)]
        expected = {"instances": instances, "options": OPTIONS, "explanations": explanations}
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
