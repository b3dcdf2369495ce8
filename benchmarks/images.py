"""Are the selected patches the right ones, and how quickly? Updates the benchmarks page."""

import os
import resource
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import drawn
from harness import ROOT, argument_parser, measure_command, run_jobs, write_table
from invase_service import Explainer
from invase_service.modalities.image.overlays import drawn_on

TRAINING_EACH, FRESH_EACH = 200, 100
# Of 120 photographs, the audit leaves 96 to train on. Here it gets 100 others, to be less rough.
FEW_EACH, FEW_TEST_EACH = 48, 50
COMMAND = "import sys; from invase_service.cli import main; sys.exit(main())"
# Says when it is ready, and then the CPU seconds that each image named to it takes.
TIMER = """
import pathlib, sys, time
from invase_service import Explainer
model = Explainer.load(sys.argv[1])
print(0, flush=True)
for line in sys.stdin:
    content, start = pathlib.Path(line.strip()).read_bytes(), time.process_time()
    model.explain({"image": content})
    print(time.process_time() - start, flush=True)
"""


def environment(checkout):
    return os.environ | {"PYTHONPATH": f"{checkout}/service{os.pathsep}{checkout}/training"}


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(checkout, images, out):
    """By the code in `checkout`. Gives the CPU seconds and the audit."""
    start = children_seconds()
    command = [sys.executable, "-c", COMMAND, "train", images, "--out", out]
    subprocess.run(command, env=environment(checkout), check=True)
    return {"cpu": children_seconds() - start} | Explainer.load(out).metrics


def explain(model, paths, **options):
    return model.explain([{"image": path} for path in paths], **options)


def accuracy(predictions, paths):
    pairs = zip(predictions, paths, strict=True)
    return np.mean([prediction.label == path.parent.name for prediction, path in pairs])


def family(name, checkout, folder):
    drawn.write_folder(name, folder / "images", TRAINING_EACH, seed=1)
    objects = drawn.write_folder(name, folder / "fresh", FRESH_EACH, seed=2)
    audit = train(checkout, folder / "images", folder / "model")
    explanations = explain(Explainer.load(folder / "model"), objects)
    touches = {}
    for (path, pixels), answer in zip(objects.items(), explanations, strict=True):
        if pixels.any():
            is_touched = any(pixels[b:d, a:c].any() for a, b, c, d in answer.boxes.values())
            touches.setdefault(path.parent.name, []).append(is_touched)
    return audit | {
        "fresh_full": accuracy([answer.full_prediction for answer in explanations], objects),
        "fresh_masked": accuracy([answer.masked_prediction for answer in explanations], objects),
        "touched": {label: np.mean(found) for label, found in touches.items()},
        "area": np.mean([len(answer.boxes) for answer in explanations]) / 64,
    }


def photographs(data, folder):
    """The folder has a test/ part, so the audit's rows are the test images."""
    start = children_seconds()
    cost = measure_command("train", data / "cats_and_dogs", "--out", folder / "model")
    return cost | {"cpu": children_seconds() - start} | Explainer.load(folder / "model").metrics


def few(data, checkout, folder):
    for part, count in [("train", FEW_EACH), ("test", FEW_TEST_EACH)]:
        for label in ("cats", "dogs"):
            (folder / "images" / part / label).mkdir(parents=True, exist_ok=True)
            for path in sorted((data / "cats_and_dogs" / part / label).iterdir())[-count:]:
                shutil.copy(path, folder / "images" / part / label)
    return train(checkout, folder / "images", folder / "model")


def speed(data, earlier, folder):
    """Mean CPU seconds for a photograph. Each release has a process, and they take turns."""
    jobs = {"few-earlier": earlier, "few": ROOT, "photographs": ROOT}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    timers = {
        job: subprocess.Popen(
            [sys.executable, "-c", TIMER, folder.parent / job / "model"],
            env=environment(checkout),
            **pipes,
        )
        for job, checkout in jobs.items()
    }
    for timer in timers.values():
        timer.stdout.readline()
    seconds = {job: [] for job in jobs}
    for path in sorted(data.glob("cats_and_dogs/test/*/*"))[::5]:
        for job, timer in timers.items():
            print(path, file=timer.stdin, flush=True)
            seconds[job].append(float(timer.stdout.readline()))
    for timer in timers.values():
        timer.communicate()
    return {job: np.mean(taken) for job, taken in seconds.items()}


def agreement(data, folder):
    """What `until_agreed` and reasons take, on a tenth of the test photographs."""
    model = Explainer.load(folder.parent / "photographs/model")
    paths, start = sorted(data.glob("cats_and_dogs/test/*/*"))[::10], time.process_time()
    explanations = explain(model, paths, reasons=True)
    return {
        "cpu": (time.process_time() - start) / len(paths),
        "area": np.mean([len(answer.boxes) for answer in explanations]) / 64,
        "rest": max(abs(answer.reasons.rest) for answer in explanations),
    }


def sheet(folder):
    """The docs' image: two overlays from each of four families, with their masked predictions."""
    page = Image.new("RGB", (4 * 284, 2 * 306), "white")
    for column, name in enumerate(["rings", "marks", "faults", "garments"]):
        model, labels = Explainer.load(folder.parent / name / "model"), drawn.FAMILIES[name][1]
        paths = [folder.parent / name / "fresh" / labels[at] / "000.png" for at in (0, -1)]
        for row, answer in enumerate(explain(model, paths, reasons=True)):
            effects = {item.feature: item.effect for item in answer.reasons.items}
            drawing = drawn_on(paths[row], answer.boxes, effects).resize((280, 280))
            page.paste(drawing, (column * 284 + 2, row * 306 + 2))
            said = answer.masked_prediction
            caption = f"{said.label} {said.probabilities[said.label]:.0%}"
            ImageDraw.Draw(page).text(
                (column * 284 + 2, row * 306 + 284), caption, "black", font_size=16
            )
    page.save(ROOT / "docs/how-to/overlays.png", optimize=True)
    return {}


def family_row(name, result):
    return [
        name,
        len(drawn.FAMILIES[name.split(",")[0]][1]),
        f"{result['fresh_full']:.1%}",
        f"{result['fresh_masked']:.1%}",
        f"{min(result['touched'].values()):.0%}",
        f"{result['area']:.1%}",
    ]


def report(results):
    header = ["Family", "Classes", "Full", "Masked", "On the object", "Area"]
    rows = [family_row(name, results[name]) for name in drawn.FAMILIES]
    if "marks-earlier" in results:
        rows.append(family_row("marks, by release 0.1.0", results["marks-earlier"]))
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
    ]
    if "speed" in results:
        times, before = results["speed"], results["few-earlier"]
        rows += [
            [
                "From few photographs: training",
                f"{small['cpu']:.0f} s, "
                f"{before['cpu'] / small['cpu']:.1f} times quicker than 0.1.0",
            ],
            *(
                [
                    title,
                    f"{1000 * times[job]:.0f} ms, "
                    f"{times['few-earlier'] / times[job]:.1f} times quicker than 0.1.0",
                ]
                for title, job in [
                    ("Explaining one", "photographs"),
                    ("From few photographs: explaining one", "few"),
                ]
            ),
        ]
    write_table("benchmarks.md", "photographs", ["Check", "Result"], rows)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--earlier", type=Path, help="a checkout of release 0.1.0, to compare with")
    arguments = parser.parse_args()
    data, earlier = arguments.data, arguments.earlier
    jobs = {name: partial(family, name, ROOT) for name in drawn.FAMILIES}
    jobs["photographs"], jobs["few"] = partial(photographs, data), partial(few, data, ROOT)
    jobs["agreement"], jobs["sheet"] = partial(agreement, data), sheet
    if earlier:
        jobs["few-earlier"] = partial(few, data, earlier)
        jobs["speed"] = partial(speed, data, earlier)
        jobs["marks-earlier"] = partial(family, "marks", earlier)
    results = run_jobs(jobs, arguments)
    if not arguments.only:
        report(results)
