"""Are the selected patches the right ones, and how quickly? Updates the benchmarks page."""

import resource
import shutil
import time
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

import drawn
from harness import ROOT, argument_parser, measure_command, run_jobs, write_table
from invase_service import Explainer
from invase_service.modalities.image.overlays import drawn_on

TRAINING_EACH, FRESH_EACH = 200, 100
# Of 120 photographs, the audit leaves 96 to train on. Here it gets 100 others, to be less rough.
FEW_EACH, FEW_TEST_EACH = 48, 50


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(images, out):
    """Runs `invase train`. Returns its time, its peak memory and the audit's metrics."""
    start = children_seconds()
    cost = measure_command("train", images, "--out", out)
    return cost | {"cpu": children_seconds() - start} | Explainer.load(out).metrics


def explain(model, paths, **options):
    return model.explain([{"image": path} for path in paths], **options)


def accuracy(predictions, paths):
    pairs = zip(predictions, paths, strict=True)
    return np.mean([prediction.label == path.parent.name for prediction, path in pairs])


def family(name, folder):
    drawn.write_folder(name, folder / "images", TRAINING_EACH, seed=1)
    objects = drawn.write_folder(name, folder / "fresh", FRESH_EACH, seed=2)
    audit = train(folder / "images", folder / "model")
    explanations = explain(Explainer.load(folder / "model"), objects)
    touches = {}
    for (path, pixels), explanation in zip(objects.items(), explanations, strict=True):
        if pixels.any():
            is_touched = any(pixels[b:d, a:c].any() for a, b, c, d in explanation.boxes.values())
            touches.setdefault(path.parent.name, []).append(is_touched)
    return audit | {
        "fresh_full": accuracy(
            [explanation.full_prediction for explanation in explanations], objects
        ),
        "fresh_masked": accuracy(
            [explanation.masked_prediction for explanation in explanations], objects
        ),
        "touched": {label: np.mean(found) for label, found in touches.items()},
        "area": np.mean([len(explanation.boxes) for explanation in explanations]) / 64,
    }


def photographs(data, folder):
    """The folder has a test/ part, so the audit's rows are the test images."""
    return train(data / "cats_and_dogs", folder / "model")


def few(data, folder):
    for part, count in [("train", FEW_EACH), ("test", FEW_TEST_EACH)]:
        for label in ("cats", "dogs"):
            (folder / "images" / part / label).mkdir(parents=True, exist_ok=True)
            for path in sorted((data / "cats_and_dogs" / part / label).iterdir())[-count:]:
                shutil.copy(path, folder / "images" / part / label)
    return train(folder / "images", folder / "model")


def speed(data, folder):
    """Mean CPU seconds to explain a photograph, on a fifth of the test set."""
    paths = sorted(data.glob("cats_and_dogs/test/*/*"))[::5]
    images, seconds = [path.read_bytes() for path in paths], {}
    for job in ("few", "photographs"):
        model, start = Explainer.load(folder.parent / job / "model"), time.process_time()
        for image in images:
            model.explain({"image": image})
        seconds[job] = (time.process_time() - start) / len(images)
    return seconds


def agreement(data, folder):
    """What `until_agreed` and reasons take, on a tenth of the test photographs."""
    model = Explainer.load(folder.parent / "photographs/model")
    paths, start = sorted(data.glob("cats_and_dogs/test/*/*"))[::10], time.process_time()
    explanations = explain(model, paths, reasons=True)
    return {
        "cpu": (time.process_time() - start) / len(paths),
        "area": np.mean([len(explanation.boxes) for explanation in explanations]) / 64,
        "rest": max(abs(explanation.reasons.rest) for explanation in explanations),
    }


def sheet(folder):
    """The docs' image: two overlays from each of four families, with their masked predictions."""
    page = Image.new("RGB", (4 * 284, 2 * 306), "white")
    for column, name in enumerate(["rings", "marks", "faults", "garments"]):
        model, labels = Explainer.load(folder.parent / name / "model"), drawn.FAMILIES[name][1]
        paths = [folder.parent / name / "fresh" / labels[at] / "000.png" for at in (0, -1)]
        for row, explanation in enumerate(explain(model, paths, reasons=True)):
            effects = {item.feature: item.effect for item in explanation.reasons.items}
            drawing = drawn_on(paths[row], explanation.boxes, effects).resize((280, 280))
            page.paste(drawing, (column * 284 + 2, row * 306 + 2))
            predicted = explanation.masked_prediction
            caption = f"{predicted.label} {predicted.probabilities[predicted.label]:.0%}"
            ImageDraw.Draw(page).text(
                (column * 284 + 2, row * 306 + 284), caption, "black", font_size=16
            )
    page.save(ROOT / "docs/how-to/overlays.png", optimize=True)
    return {}


def family_row(name, result):
    return [
        name,
        len(drawn.FAMILIES[name][1]),
        f"{result['fresh_full']:.1%}",
        f"{result['fresh_masked']:.1%}",
        f"{min(result['touched'].values()):.0%}",
        f"{result['area']:.1%}",
    ]


def report(results):
    header = ["Family", "Classes", "Full", "Masked", "On the object", "Area"]
    rows = [family_row(name, results[name]) for name in drawn.FAMILIES]
    write_table("benchmarks.md", "drawings", header, rows)

    pets, small, reasons = results["photographs"], results["few"], results["agreement"]
    by_evaluator = [pets[key]["accuracy"] for key in ("evaluated", "fixed", "random")]
    rows = [
        [
            "Masked accuracy",
            f"{pets['masked']['accuracy']:.1%} on {pets['features_per_row'] / 64:.1%} of the area; "
            f"{pets['full']['accuracy']:.1%} on all of it",
        ],
        [
            "The same, by the separate evaluator",
            "selected patches {:.1%}, as many central ones {:.1%}, random ones {:.1%}".format(
                *by_evaluator
            ),
        ],
        ["Stability of the selected patches", f"{pets['stability']:.2f}"],
        ["Training", f"{pets['cpu'] / 60:.1f} minutes, {pets['megabytes'] / 1000:.1f} GB"],
        [
            "Explaining one with reasons",
            f"{1000 * reasons['cpu']:.0f} ms, on {reasons['area']:.1%} of the area",
        ],
        [
            "From few photographs: the evaluator's divergence",
            "{selected:.3f} for selected patches, {random:.3f} for random ones".format(
                **small["fidelity"]
            ),
        ],
        ["From few photographs: training", f"{small['cpu']:.0f} s"],
        ["Explaining one", f"{1000 * results['speed']['photographs']:.0f} ms"],
        ["From few photographs: explaining one", f"{1000 * results['speed']['few']:.0f} ms"],
    ]
    write_table("benchmarks.md", "photographs", ["Check", "Result"], rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    data = arguments.data
    jobs = {name: partial(family, name) for name in drawn.FAMILIES}
    jobs["photographs"], jobs["few"] = partial(photographs, data), partial(few, data)
    jobs["agreement"], jobs["sheet"] = partial(agreement, data), sheet
    jobs["speed"] = partial(speed, data)
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results)
