"""Text against TF-IDF and LIME, on held-out rows. Updates the benchmarks page."""

import json
import re
import time
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import torch
from lime.lime_text import LimeTextExplainer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from harness import argument_parser, run_jobs, write_table
from invase_service import Explainer
from invase_service.data.batch import Batch
from invase_service.engine.options import Options
from invase_service.engine.warnings import Warnings
from invase_service.loading import load_model
from invase_service.modalities.text.words import Text
from invase_training import train
from invase_training.methods.text.training import TextTraining

LIME_ROWS = {"sst2": 150, "ag_news": 100, "food_reviews": 100, "yelp_marked": 200}
LONG_WORDS = 80
NEGATIONS = re.compile(r"not|never|no|.*n't", re.IGNORECASE)


def load(data, name):
    """Rows to train on and held-out rows: the set's own test part, or else a random quarter."""
    frame = pd.read_csv(data / f"text/{name}.csv").sample(frac=1, random_state=0)
    if name == "ag_news":
        frame["text"] = frame.title + ". " + frame.description
    names = {"review": "text", "topic": "label", "score": "label", "positive": "label"}
    frame = frame.rename(columns=names).astype({"label": str})
    held = frame.split == "test" if name == "sst2" else np.arange(len(frame)) < len(frame) // 4
    return frame[~held], frame[held]


def tf_idf(fitted, held):
    """Its accuracy, with word pairs or without, and with the ridge that cross-validation picks."""
    tried = []
    for longest in (1, 2):
        vectorizer = TfidfVectorizer(ngram_range=(1, longest), sublinear_tf=True)
        matrix = vectorizer.fit_transform(fitted.text)
        for strength in (1, 10, 100):
            model = LogisticRegression(C=strength, max_iter=300)
            score = cross_val_score(model, matrix, fitted.label, cv=3).mean()
            tried.append((score, model, vectorizer, matrix))
    _, model, vectorizer, matrix = max(tried, key=lambda trial: trial[0])
    return model.fit(matrix, fitted.label).score(vectorizer.transform(held.text), held.label)


def train_keeping_evaluator(fitted, held, out):
    """The audit's evaluator is not saved in a bundle, so it is captured during training."""
    caught, fit_evaluator = [], TextTraining.fit_evaluator

    def catching(kind):
        caught.append(fit_evaluator(kind))
        return caught[0]

    columns = ["text", "label"]
    with mock.patch.object(TextTraining, "fit_evaluator", catching):
        train(fitted[columns], test=held[columns], target="label", text="text", out=out)
    return caught[0]


def encoded(model, texts):
    return model.modality.encode(Batch([list(texts)]), Warnings()).inputs


def lime_rankings(model, text, label, size):
    """Its words by the size of their weights, and by their push toward the label; and its time."""

    def baseline(texts):
        return model.modality.full(encoded(model, texts))

    start = time.process_time()
    found = LimeTextExplainer(random_state=0).explain_instance(
        text, baseline, labels=[label], num_features=max(10, size)
    )
    seconds = time.process_time() - start
    indexed, spans = found.domain_mapper.indexed_string, np.array(Text.of(text).spans)

    def places(weights):
        starts = [start for word, _ in weights for start in indexed.string_position(word)]
        inside = (spans[:, 0] <= np.array(starts)[:, None]) & (
            np.array(starts)[:, None] < spans[:, 1]
        )
        # Any that LIME did not list come last, so that the sizes are equal.
        return list(dict.fromkeys([*inside.nonzero()[1], *range(len(spans))]))[:size]

    weights = found.local_exp[label]
    return places(weights), places(sorted(weights, key=lambda pair: -pair[1])), seconds


def marked_words(frame, width):
    masks = np.zeros((len(frame), width), dtype=bool)
    for row, (text, marked) in enumerate(zip(frame.text, frame.marked, strict=True)):
        for place, (start, end) in enumerate(Text.of(text).spans):
            masks[row, place] = any(a < end and start < b for a, b in json.loads(marked))
    return masks


def against_lime(model, explainer, evaluator, rows):
    inputs = encoded(model, rows.text)
    explanations = model.engine.explain_encoded(inputs, Options())
    masks = {"ours": explanations.selected}
    masks |= {name: np.zeros_like(explanations.selected) for name in ("lime", "lime toward")}
    start = time.process_time()
    for text in rows.text:
        explainer.explain([{"text": text}], reasons=True)
    ours, theirs = time.process_time() - start, 0
    for row, text in enumerate(rows.text):
        label, size = int(explanations.full[row].argmax()), int(explanations.selected[row].sum())
        by_size, by_push, seconds = lime_rankings(model, text, label, size)
        masks["lime"][row, by_size], masks["lime toward"][row, by_push] = True, True
        theirs += seconds

    results = {"rows": len(rows), "seconds": ours / len(rows), "lime seconds": theirs / len(rows)}
    for name, mask in masks.items():
        judged = evaluator(torch.from_numpy(inputs), torch.from_numpy(mask)).log_softmax(1).numpy()
        results[name] = {
            "nats": (explanations.full * (np.log(explanations.full) - judged)).sum(1).mean()
        }
    if "marked" in rows:
        marked, sizes = marked_words(rows, inputs.shape[1]), explanations.selected.sum(1)
        for name, mask in masks.items():
            results[name]["marked"] = (mask & marked).sum() / sizes.sum()
        results["marked at random"] = sizes @ (marked.sum(1) / explanations.lengths) / sizes.sum()
    return results


def lone_negated(texts, explanations):
    """How many selected words follow a negation, and how many of those came without it."""
    pairs = [
        selected[place - 1]
        for text, selected in zip(map(Text.of, texts), explanations.selected, strict=True)
        for place in selected.nonzero()[0]
        if place and NEGATIONS.fullmatch(text.word(place - 1))
    ]
    return len(pairs), len(pairs) - int(sum(pairs))


def measure(fitted, held, lime_rows, folder):
    start = time.process_time()
    evaluator = train_keeping_evaluator(fitted, held, folder / "model")
    results = {"training seconds": time.process_time() - start, "rows": [len(fitted), len(held)]}
    _, model = load_model(folder / "model")
    inputs, classes = encoded(model, held.text), np.array(model.manifest.target.classes, dtype=str)
    for name, options in [("default", Options()), ("agreed", Options(until_agreed=True))]:
        explanations = model.engine.explain_encoded(inputs, options)
        sizes, long = explanations.selected.sum(1), explanations.lengths > LONG_WORDS
        shares = sizes / np.maximum(explanations.lengths, 1)
        results[name] = {
            "full": np.mean(classes[explanations.full.argmax(1)] == held.label),
            "masked": np.mean(classes[explanations.masked.argmax(1)] == held.label),
            "words": sizes.mean(),
            "share": shares.mean(),
            "share if long": shares[long].mean() if long.any() else None,
            "negated": lone_negated(held.text, explanations),
        }
    explainer = Explainer.load(folder / "model")
    return results | {"peer": against_lime(model, explainer, evaluator, held[:lime_rows])}


def job(data, name, folder):
    fitted, held = load(data, name)
    return measure(fitted, held, LIME_ROWS[name], folder) | {"tf-idf": tf_idf(fitted, held)}


def report(results):
    def share(value):
        return "" if value is None else f"{value:.1%}"

    def lime(peer, key, best):
        return best(peer[name][key] for name in ("lime", "lime toward"))

    def marked(peer):
        if "marked at random" not in peer:
            return ""
        shares = peer["ours"]["marked"], lime(peer, "marked", max), peer["marked at random"]
        return " / ".join(map(share, shares))

    cells = {
        "Texts trained on / held out": lambda r: "{:,} / {:,}".format(*r["rows"]),
        "Training, in CPU seconds": lambda r: f"{r['training seconds']:.0f}",
        "Accuracy of TF-IDF": lambda r: share(r["tf-idf"]),
        "Full accuracy": lambda r: share(r["default"]["full"]),
        "Masked accuracy": lambda r: share(r["default"]["masked"]),
        "Words selected": lambda r: "{words:.1f}, or {share:.1%}".format(**r["default"]),
        f"The same, in texts of over {LONG_WORDS} words": lambda r: share(
            r["default"]["share if long"]
        ),
        "Words selected with `reasons`": lambda r: "{words:.1f}, or {share:.1%}".format(
            **r["agreed"]
        ),
        "Of those just after a negation, how many lack it": lambda r: "{1} of {0}".format(
            *r["agreed"]["negated"]
        ),
        "Texts given to LIME": lambda r: r["peer"]["rows"],
        "The evaluator's divergence: ours / LIME": lambda r: (
            f"{r['peer']['ours']['nats']:.3f} / {lime(r['peer'], 'nats', min):.3f}"
        ),
        "Words that readers marked: ours / LIME / random": lambda r: marked(r["peer"]),
        "One text with reasons, in CPU time": lambda r: f"{1000 * r['peer']['seconds']:.1f} ms",
        "LIME's time over ours": lambda r: (
            f"{r['peer']['lime seconds'] / r['peer']['seconds']:.0f}"
        ),
    }
    rows = [[title, *map(cell, results.values())] for title, cell in cells.items()]
    write_table("benchmarks.md", "text", ["", *(f"`{name}`" for name in results)], rows)


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    results = run_jobs({name: partial(job, arguments.data, name) for name in LIME_ROWS}, arguments)
    if not arguments.only:
        report(results)
