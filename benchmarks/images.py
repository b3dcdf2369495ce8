"""Are the selected patches the right ones, and how quickly? Updates the benchmarks page."""

import json
import resource
import shutil
import time
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

import drawn
from harness import ROOT, argument_parser, measure_command, run_jobs, write_table
from invase_service import Explainer
from invase_service.engine.shapley import shapley_values
from invase_service.modalities.image import preprocessing
from invase_service.modalities.image.overlays import drawn_on

TRAINING_EACH, FRESH_EACH = 200, 100
# Of 120 photographs, the audit leaves 96 to train on. Here it gets 100 others, to be less rough.
FEW_EACH, FEW_TEST_EACH = 48, 50
# The reference for effects may take this much backbone work. Serving may take 256.
REFERENCE_WORK = 6_000
# Selections of these sizes are compared with it: the first photograph at or over each.
COMPARED_SIZES = [7, 8, 9, 10, 13, 18, 26, 36]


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


def reference_effects(model, path, explanation):
    """Exact for up to nine patches, and otherwise from orders that put each patch in each place."""
    modality = model._model.modality
    image = preprocessing.open_image(path, modality.layout)
    patches, mask = (
        preprocessing.cut(image, modality.layout)[0],
        np.isin(modality.names, [*explanation.boxes]),
    )
    toward = list(explanation.full_prediction.probabilities).index(explanation.reasons.toward)
    value, count = modality.game(patches, mask, toward), int(mask.sum())
    repeats = 1 if count <= 9 else max(1, 2 * REFERENCE_WORK // count**3)
    effects, random = np.zeros(count), np.random.default_rng(0)
    for order in (random.permutation(count) for _ in range(repeats)):
        shuffled = partial(lambda order, shown: value(frozenset(order[list(shown)])), order)
        effects[order] += shapley_values(shuffled, count, 512 if count <= 9 else count**2) / repeats
    return dict(zip(np.array(modality.names)[mask], effects, strict=True))


def effects(data, folder):
    """The time and error of reasons from few photographs, with and without the bound on work."""
    shutil.copytree(folder.parent / "few/model", folder / "model", dirs_exist_ok=True)
    manifest = json.loads((folder / "model/1/manifest.json").read_text())
    del manifest["input"]["layout"]["effect_work"]
    (folder / "model/1/manifest.json").write_text(json.dumps(manifest))
    models = {"Bounded": folder.parent / "few/model", "Older bundles": folder / "model"}
    models = {name: Explainer.load(path) for name, path in models.items()}
    seconds, errors, explained = {name: [] for name in models}, {name: [] for name in models}, {}
    for path in sorted(data.glob("cats_and_dogs/test/*/*"))[1::6]:
        for name, model in models.items():
            start = time.process_time()
            [explained[name, path]] = explain(model, [path], reasons=True)
            seconds[name].append(time.process_time() - start)
    # Errors can be compared only where both select the same patches.
    sizes = {
        path: len(found.boxes)
        for (_, path), found in explained.items()
        if explained["Bounded", path].boxes == explained["Older bundles", path].boxes
    }
    compared = []
    for least in COMPARED_SIZES:
        if larger := [path for path in sizes if sizes[path] >= least and path not in compared]:
            compared.append(min(larger, key=sizes.get))
    for path in compared:
        reference = reference_effects(models["Bounded"], path, explained["Bounded", path])
        for name in models:
            items = explained[name, path].reasons.items
            error = sum(abs(item.effect - reference[item.feature]) for item in items)
            errors[name].append(error / sum(map(abs, reference.values())))
    return {
        name: {
            "seconds": seconds[name],
            "errors": errors[name],
            "compared": [sizes[path] for path in compared],
            "patches": [len(e.boxes) for (of, _), e in explained.items() if of == name],
        }
        for name in models
    }


def report_effects(results):
    header = ["Estimator", "Seconds: median", "Worst", "Patches: mean", "Error: mean", "Worst"]
    rows = [
        [
            name,
            f"{np.median(result['seconds']):.2f}",
            f"{max(result['seconds']):.2f}",
            f"{np.mean(result['patches']):.1f}",
            f"{np.mean(result['errors']):.2f}",
            f"{max(result['errors']):.2f}",
        ]
        for name, result in results.items()
    ]
    write_table("benchmarks.md", "image-effects", header, rows)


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

    pets, small = results["photographs"], results["few"]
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
    jobs["sheet"], jobs["speed"] = sheet, partial(speed, data)
    jobs["effects"] = partial(effects, data)
    results = run_jobs(jobs, arguments)
    if "effects" in results:
        report_effects(results["effects"])
    if not arguments.only:
        report(results)
