"""Are the reasons right, and quick? Updates the benchmarks page, and can resume."""

import math
from functools import partial

import numpy as np
import pandas as pd

import suite
from harness import argument_parser, run_jobs, write_table
from invase_service import Explainer
from invase_service.engine.options import Options
from invase_service.engine.warnings import Warnings
from invase_service.loading import load_model
from invase_training import train

BACKGROUND, CHECKED_ROWS = 200, 100
# Larger selections are not enumerated, but sampled with this many permutations a background row.
MAX_ENUMERATED, PERMUTATIONS = 8, 10
ROWS = 10_000


def exact_effects(predict, codes, mask, background):
    """One row's Shapley values. `predict` takes rows of codes, and keeps the row's mask."""
    shown = np.flatnonzero(mask)
    size, effects = len(shown), np.zeros(len(mask))

    def values(others, own):
        mixed = others.copy()
        mixed[..., shown] = np.where(own, codes[shown], others[..., shown])
        return predict(mixed.reshape(-1, len(codes))).reshape(mixed.shape[:-1])

    if size <= MAX_ENUMERATED:
        own = (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(bool)
        coalition_values = values(np.tile(background, (2**size, 1, 1)), own[:, None]).mean(1)
        for place, feature in enumerate(shown):
            without = np.flatnonzero(~own[:, place])
            weights = [1 / (size * math.comb(size - 1, s)) for s in own[without].sum(1)]
            effects[feature] = (
                coalition_values[without + 2**place] - coalition_values[without]
            ) @ weights
        return effects
    ranks = np.random.default_rng(0).random((PERMUTATIONS // 2 * BACKGROUND, size)).argsort(1)
    ranks = np.concatenate([ranks, size - 1 - ranks])
    own = ranks[:, None] < np.arange(size + 1)[:, None]
    gains = np.diff(values(np.tile(background[:, None], (PERMUTATIONS, size + 1, 1)), own), axis=1)
    effects[shown] = np.take_along_axis(gains, ranks, 1).mean(0)
    return effects


def table_job(data, work, name, _):
    table = suite.load(data, name)
    _, model = load_model(suite.trained(table, work))
    engine, target = model.engine, model.manifest.target
    codes, background = (
        model.modality.encode(engine.batch(frame), Warnings()).inputs
        for frame in (table.test, table.frame[:BACKGROUND])
    )
    plain, explanations = (
        engine.explain_encoded(codes, Options(reasons=asked)) for asked in (False, True)
    )
    reasons, rows = explanations.reasons, np.arange(len(codes))

    def predict(row, mixed):
        masks = np.broadcast_to(explanations.selected[row], mixed.shape)
        parts = [model.modality.masked(mixed[at], masks[at]) for at in chunks(len(mixed))]
        return np.concatenate(parts)[:, reasons.toward[row]] * target.scale

    exact = np.array(
        [
            exact_effects(partial(predict, row), codes[row], explanations.selected[row], background)
            for row in range(CHECKED_ROWS)
        ]
    )
    total = reasons.base + reasons.effects.sum(1) + reasons.rest
    agrees = explanations.masked.argmax(1) == explanations.full.argmax(1)
    return {
        "error": abs(reasons.effects[:CHECKED_ROWS] - exact).sum() / abs(exact).sum(),
        "sum": abs(total - explanations.full[rows, reasons.toward]).max(),
        "agrees": agrees.mean() if target.classes else 1.0,
        "size": plain.selected.sum(1).mean(),
        "added": (explanations.selected.sum(1) - plain.selected.sum(1)).mean(),
    }


def chunks(count):
    return [slice(start, start + 1024) for start in range(0, count, 1024)]


def effects_of(explainer, frame, **options):
    explanations = explainer.explain(frame, reasons=True, **options)
    rows = [{item.feature: item.effect for item in e.reasons.items} for e in explanations]
    return pd.DataFrame(rows, columns=frame.columns, dtype=float).fillna(0)


def normal_columns(rng, count):
    return pd.DataFrame(rng.normal(size=(2 * ROWS, count))).add_prefix("x")


def additive(folder):
    rng = np.random.default_rng(0)
    x = normal_columns(rng, 8).assign(plan=rng.choice(["a", "b", "c"], 2 * ROWS))
    terms = {"x0": 2 * x.x0, "x1": x.x1**2, "x2": 2 * np.sin(2 * x.x2), "x3": 2.0 * (x.x3 > 0.5)}
    terms = pd.DataFrame(terms | {"plan": x.plan.map({"a": -1.0, "b": 0.0, "c": 1.5})})
    y = terms.sum(axis=1) + 0.5 * rng.normal(size=len(x))
    found = effects_of(train(x.assign(y=y)[:ROWS], target="y", out=folder), x[ROWS:])
    return min(np.corrcoef(found[name], terms[name][ROWS:])[0, 1] for name in terms)


def correlated(folder):
    rng = np.random.default_rng(0)
    x = normal_columns(rng, 6)
    x["echo"] = 0.9 * x.x0 + 0.19**0.5 * rng.normal(size=len(x))
    y = 2 * x.x0 + x.x1 > rng.logistic(size=len(x))
    sizes = effects_of(train(x.assign(y=y)[:ROWS], target="y", out=folder), x[ROWS:]).abs().mean()
    return sizes.echo / sizes.x0


def rare_flag(folder):
    rng = np.random.default_rng(0)
    x = normal_columns(rng, 30).assign(flag=rng.random(2 * ROWS) < 0.005)
    y = x.flag | (x.x0 + 0.7 * x.x1 - 0.5 * x.x2 - 2 > rng.logistic(size=len(x)))
    explainer = train(x.assign(y=y)[:ROWS], target="y", out=folder)
    found = effects_of(explainer, x[ROWS:][x.flag[ROWS:]], toward=True)
    return np.mean(found.abs().idxmax(axis=1) == "flag")


def telco(data, work, _):
    table = suite.load(data, "telco")
    return [contract_share(Explainer.load(suite.trained(table, work, s)), table) for s in (0, 1)]


def contract_share(explainer, table):
    explanations = explainer.explain(table.test, reasons=True, toward=1)
    at_risk = sorted(explanations, key=lambda e: -e.full_prediction.probabilities["1"])[:200]
    firsts = [[i.feature for i in e.reasons.items if i.effect > 0][:3] for e in at_risk]
    return np.mean(["Contract" in first for first in firsts])


def report(results):
    tables = pd.DataFrame({name: results[f"reasons-{name}"] for name in suite.NAMES}).T
    rows = {
        "`base` + effects + `rest`, against the full prediction": (
            f"never more than {tables['sum'].max():.0e} apart"
        ),
        "Error of the effects": (
            f"{tables.error.mean():.3f} on average; "
            f"at most {tables.error.max():.3f}, on {tables.error.idxmax()}"
        ),
        "The masked label equals the full one": f"in {tables.agrees.min():.0%} of rows",
        "Features that `until_agreed` adds to a row": (
            f"{tables.added.mean():.2f} on average; "
            f"at most {tables.added.max():.2f}, on {tables.added.idxmax()}"
        ),
        "An additive model: correlation of effects and true terms": (
            f"{results['reasons-additive']:.3f} for the worst of five terms"
        ),
        "A column that only correlates (0.9) with the one that matters": (
            f"{results['reasons-correlated']:.1%} of that one's mean effect"
        ),
        "A decisive flag in 0.5% of rows, among 30 other columns": (
            f"the first reason in {results['reasons-flag']:.0%} of those rows"
        ),
        "Telco's 200 held-out customers most at risk": (
            "`Contract` is among the first three reasons for {:.0%} with one seed, and {:.0%} with "
            "another".format(*results["reasons-at-risk"])
        ),
    }
    write_table("benchmarks.md", "reasons", ["Check", "Result"], rows.items())


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    places = arguments.data, arguments.work
    jobs = {"flag": rare_flag, "correlated": correlated, "additive": additive}
    jobs |= {name: partial(table_job, *places, name) for name in suite.NAMES}
    jobs |= {"at-risk": partial(telco, *places)}
    results = run_jobs({f"reasons-{name}": job for name, job in jobs.items()}, arguments)
    if not arguments.only:
        report(results)
