"""Models of awkward shapes, made from the fixtures without any training."""

import json
import shutil

import numpy as np
import onnx

from tests.support import FIXTURES, edit_manifest, replace_file

HOSTILE = "<img src=x onerror=alert(1)></script>"
AWKWARD = 'it\'s $(a) b/c\n"d"'
LONG = "Months_since_the_most_recent_delinquency_on_any_revolving_account_" * 2
FEATURES, CLASSES, SELECTED = 300, 30, 12

# Each shown feature adds its code times its weights to the classes' logits.
_HEAD = '<ir_version: 9, opset_import: ["": 18]> network '
_CODES, _MASK = f"int64[n, {FEATURES}] codes", f"float[n, {FEATURES}] mask"
_NUMBERS = "numbers = Cast<to=1>(codes)"
_ANSWER = "logits = MatMul(shown, weights) out = Softmax(logits)"
_NETWORKS = {
    "baseline": (_CODES, "shown = Identity(numbers) " + _ANSWER),
    "predictor": (f"{_CODES}, {_MASK}", "shown = Mul(numbers, mask) " + _ANSWER),
    "selector": (_CODES, "size = Shape(numbers) out = Expand(chosen, size)"),
    "effects": (
        f"{_CODES}, {_MASK}, float[n, {CLASSES}] masked, int64[n] toward",
        "by_class = Transpose(weights) own = Gather(by_class, toward) out = Mul(numbers, own)",
    ),
}


def copy_of(fixture, folder, findings=()):
    """A version whose audit has these findings, by their codes."""
    shutil.copytree(FIXTURES / fixture / "1", folder)
    metrics = json.loads((folder / "manifest.json").read_text())["metrics"]
    found = [{"code": code, "message": f"The audit's words on {code}."} for code in findings]
    edit_manifest(folder, metrics=metrics | {"findings": found})
    return folder


def write_worded(folder):
    """With a label, a group, and a feature that is never shown."""
    copy_of("format-2/regression", folder)
    wording = {"size": {"label": "Floor area"}, "member": {"shown": False}}
    features = json.loads((folder / "manifest.json").read_text())["features"]
    edit_manifest(
        folder,
        features=[feature | wording.get(feature["name"], {}) for feature in features],
        groups={"R12": {"label": "History", "features": ["since", "kind"]}},
    )


def write_wide(folder):
    """Many features and classes, with a date, and with names that are long or look like code."""
    copy_of("format-2/classification", folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    number, date = (
        next(feature for feature in manifest["features"] if feature["kind"] == kind)
        for kind in ("number", "date")
    )
    few_bins = {"histogram": None, "edges": number["edges"][::40], "matters": True}
    features = [
        {"name": HOSTILE, "kind": "category", "categories": [HOSTILE, LONG], "example": HOSTILE},
        date | {"name": "opened", "edges": date["edges"][::40], "histogram": None},
    ]
    names = [AWKWARD, LONG, *(f"filler {at}" for at in range(4, FEATURES))]
    features += [number | few_bins | {"name": name} for name in names]
    classes = [HOSTILE, LONG, *(f"class {at}" for at in range(2, CLASSES))]
    edit_manifest(
        folder,
        features=features,
        target={"name": LONG, "task": "classification", "classes": classes},
        base=[1 / CLASSES] * CLASSES,
        abilities=manifest["abilities"] | {"in_steps": False},
        reason_counts=None,
    )
    chosen = np.arange(FEATURES) < SELECTED
    weights = np.random.default_rng(0).normal(0, 0.02, (FEATURES, CLASSES)) * chosen[:, None]
    weights[chosen, 0] += 0.09
    for name, (inputs, body) in _NETWORKS.items():
        text = f"{_HEAD}({inputs}) => (float[n, width] out) {{ {_NUMBERS} {body} }}"
        model = onnx.parser.parse_model(text)
        for key, array in {"weights": weights, "chosen": chosen}.items():
            if key in body:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f"), key))
        replace_file(folder, f"{name}.onnx", model.SerializeToString())
    return folder
