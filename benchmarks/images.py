"""Are the selected patches the right ones, and how quickly? Writes the table of docs/images.md."""

import timeit
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

import drawn
from harness import ROOT, argument_parser, measure_command, run_jobs, write_table
from invase_service import Explainer
from invase_service.core.notices import Warnings
from invase_service.inputs.images.folders import overlay
from invase_service.loading import load_model


def sheet(explainer, paths, columns, out):
    """Overlays side by side, each with its masked prediction."""
    page = Image.new("RGB", (columns * 204, -(-len(paths) // columns) * 224), "white")
    for index, (path, answer) in enumerate(zip(paths, explain(explainer, paths), strict=True)):
        drawing = overlay(Image.open(path).convert("RGB"), list(answer.boxes.values()))
        left, top = index % columns * 204 + 2, index // columns * 224 + 2
        page.paste(drawing.resize((200, 200)), (left, top))
        label = answer.masked_prediction.label
        caption = f"{label} {answer.masked_prediction.probabilities[label]:.0%}"
        ImageDraw.Draw(page).text((left, top + 202), caption, "black", font_size=14)
    page.save(out, optimize=True)


def explain(explainer, paths):
    return explainer.explain([{"image": path} for path in paths])


def photographs(data, folder):
    """The folder has a test/ part, so the audit's rows are the test pictures."""
    cost = measure_command("train", data / "cats_and_dogs", "--out", folder / "model")
    explainer = Explainer.load(folder / "model")
    sheet(explainer, sorted(data.glob("cats_and_dogs/test/*/*"))[::25], 5, folder / "sheet.png")
    return cost | explainer.metrics


def sparser(data, folder):
    """The test pictures at the next penalty up on the model's curve, by way of `threshold`."""
    bundle, model = load_model(folder.parent / "photographs/model")
    chosen = bundle.manifest.settings.penalty
    dearer = min(point.penalty for point in bundle.manifest.curve if point.penalty > chosen)
    paths = sorted(data.glob("cats_and_dogs/test/*/*"))
    rows = [{"image": path} for path in paths]
    answers = Explainer(bundle, model).explain(rows, threshold=dearer / (dearer + chosen))
    right = [
        e.masked_prediction.label == p.parent.name for e, p in zip(answers, paths, strict=True)
    ]
    size = np.mean([len(e.boxes) for e in answers])
    return {"accuracy": np.mean(right), "size": size, "threshold": dearer / (dearer + chosen)}


def drawings(folder):
    drawn.write_folder(folder / "pictures", 200, seed=1)
    boxes = drawn.write_folder(folder / "fresh", 100, seed=2)
    measure_command("train", folder / "pictures", "--out", folder / "model")
    explainer = Explainer.load(folder / "model")
    right, touched, sizes = [], [], []
    for (path, (x0, y0, x1, y1)), e in zip(boxes.items(), explain(explainer, boxes), strict=True):
        right.append(e.masked_prediction.label == path.parent.name)
        touched.append(
            any(a < x1 and x0 < c and b < y1 and y0 < d for a, b, c, d in e.boxes.values())
        )
        sizes.append(len(e.boxes))
    sheet(explainer, list(boxes)[::25], 4, ROOT / "docs/overlays.png")
    return {"accuracy": np.mean(right), "touched": np.mean(touched), "size": np.mean(sizes)}


def occlusion(data, folder):
    """Seconds for one picture: our explanation, and the baseline once for each greyed patch."""
    bundle, model = load_model(folder.parent / "photographs/model")
    explainer = Explainer(bundle, model)
    rows = [{"image": path} for path in sorted(data.glob("cats_and_dogs/test/*/*"))[::250]]

    def occlude():
        for patches in model.kind.encode(model.engine.batch(rows), Warnings()).inputs:
            for patch in range(len(patches)):
                greyed = patches.copy()
                greyed[patch] = 128
                model.kind.full(greyed[None])

    ours = timeit.timeit(lambda: explainer.explain(rows), number=5) / 5
    return {"ours": ours / len(rows), "occlusion": timeit.timeit(occlude, number=1) / len(rows)}


def report(results):
    pets, shapes, times = results["photographs"], results["drawings"], results["occlusion"]
    by_evaluator = [pets[key]["accuracy"] for key in ("evaluated", "fixed", "random")]
    rows = [
        [
            "Cats and dogs: masked accuracy",
            f"{pets['masked']['accuracy']:.1%} on {pets['features_per_row'] / 64:.1%} of the area; "
            f"{pets['full']['accuracy']:.1%} on all of it",
        ],
        [
            "The same, by the separate evaluator",
            "selected patches {:.1%}, as many central ones {:.1%}, random ones {:.1%}".format(
                *by_evaluator
            ),
        ],
        [
            "The same model at its next penalty, with `threshold` {threshold:.2f}".format(
                **results["sparser"]
            ),
            f"{results['sparser']['accuracy']:.1%} on "
            f"{results['sparser']['size'] / 64:.1%} of the area",
        ],
        ["Stability of the selected patches", f"{pets['stability']:.2f}"],
        [
            "Training on the photographs",
            f"{pets['seconds'] / 60:.0f} minutes, {pets['megabytes'] / 1000:.1f} GB",
        ],
        [
            "Drawn objects: masked accuracy",
            f"{shapes['accuracy']:.1%} on {shapes['size'] / 64:.1%} of the area",
        ],
        ["Drawn objects: a selected box touches it", f"{shapes['touched']:.1%}"],
        [
            "Explaining one photograph",
            f"{1000 * times['ours']:.0f} ms, "
            f"{times['occlusion'] / times['ours']:.0f} times faster than occluding each patch",
        ],
    ]
    write_table("images.md", "images", ["Check", "Result"], rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    jobs = {
        "drawings": drawings,
        "photographs": partial(photographs, arguments.data),
        "sparser": partial(sparser, arguments.data),
        "occlusion": partial(occlusion, arguments.data),
    }
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results)
