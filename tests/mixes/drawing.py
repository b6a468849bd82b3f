"""A seeded mix of fit options, with rows that suit it."""

from dataclasses import dataclass, field
from random import Random

import numpy as np
import pandas as pd

from tests.mixes.oracle import is_textbook
from tests.mixes.rules import conflicts

# Each is a term's factors, with the terms that it needs before it.
PIECES = [
    *([["log(a)"]], [["poly(a, 2)"]], [["spline(a, 3)"]], [["hinge(a, 1.5)"]], [["I(1 / a)"]]),
    *([["fourier(a, 2, 1)"]], [["a"], ["kind"], ["a", "kind"]], [["a"], ["b"], ["a", "b"]]),
]
EXTRAS = ["b", "kind", "C(code)", "weekday(when)", "abs(b)"]
KINDS = [
    *[{}] * 4,
    *({"lasso": 6.0}, {"tune_lasso": True}, {"non_negative": True}, {"bounds": []}),
    *({"group_by": ["unit"]}, {"group_by": ["unit", "side"]}),
    {"group_by": ["unit"], "shrink": True},
    *({"absorb": ["unit"]}, {"absorb": ["unit", "side"]}),
    *({"loss": "huber"}, {"loss": "logistic"}, {"loss": "logistic", "positive": "left"}),
    *({"loss": "poisson"}, {"loss": "poisson", "exposure_column": "days"}),
]
# The chance of each option, and its values.
OPTIONS = {
    "weight_column": (0.24, ["w"]),
    "missing": (0.3, ["drop", "error", "impute", "impute", "impute"]),
    "log_target": (0.12, [True]),
    "fit_intercept": (0.09, [False]),
    "ridge": (0.15, [0.5, 8.0]),
    "tune_ridge": (0.12, [True]),
    "lasso": (0.03, [2.0]),
    "non_negative": (0.03, [True]),
    "bounds": (0.03, [[]]),
    "standardize": (0.18, [True, True, False]),
    "test_size": (0.21, [0.2, 11]),
    "cv": (0.21, [2, 3]),
    "split": (0.36, ["last", "forward"]),
    "refit": (0.21, [True]),
    "seed": (0.18, [1, 2**32 - 1]),
    "half_life": (0.15, [40.0, 300.5]),
    "cluster": (0.15, [["batch"], ["batch"], ["unit"], ["batch", "unit"]]),
    "hac_lags": (0.12, [0, 3]),
    "robust_errors": (0.15, [True, True, False]),
    "time_column": (0.24, ["when"]),
    "solver": (0.18, ["closed_form", "gradient_descent", "gradient_descent_loop"]),
    "learning_rate": (0.12, [0.004]),
    "max_iterations": (0.06, [500]),
    "tolerance": (0.3, [0.0, 0.5]),
    "history": (0.09, [True]),
    "device": (0.06, ["cpu"]),
    "keep_sample": (0.09, [True]),
    "keep_versions": (0.09, [1]),
}


@dataclass
class Mix:
    seed: int
    options: dict
    # The formula's terms, each as its factors, however the options spell them.
    terms: list = field(default_factory=list)
    # The rows as the oracle reads them: to fit, to append, and to predict.
    first: pd.DataFrame = None
    later: pd.DataFrame = None
    fresh: pd.DataFrame = None
    spelt_as_formula: bool = False


def draw(seed):
    """Most mixes keep clear of conflicts, so that they reach the oracle."""
    random = Random(seed)
    options = dict(KINDS[seed % len(KINDS)])
    for _ in range(2):  # Some options fit in only after another.
        for name, (chance, values) in random.sample(list(OPTIONS.items()), len(OPTIONS)):
            more = {name: random.choice(values)} | options
            if random.random() < chance and not conflicts(more):
                options = more
    if random.random() < 0.2:  # One option too many, so that no other conflict hides it.
        spoilers = [*KINDS, *({name: values[0]} for name, (_, values) in OPTIONS.items())]
        spoilers += [{"shrink": True}, {"positive": "left"}, {"exposure_column": "days"}]
        options = random.choice([more for each in spoilers if conflicts(more := each | options)])
    if is_textbook(options) and not conflicts(options):
        options["max_iterations"] = 30
    mix = Mix(seed, options)
    _draw_terms(mix, random)
    many = {"group_by", "loss", "cluster"} & options.keys()
    sizes = {24: 8 * (not many), 260 if many else 70: 80, 2500: 6, 20_000: 1}
    if options.get("solver") == "gradient_descent_loop":
        sizes = {260: 1}
    draw_rows(mix, *random.choices(list(sizes), sizes.values()))
    return mix


def _draw_terms(mix, random):
    options = mix.options
    # Plain numbers suit every format, and keep the oracle's mixed model small.
    plain = random.random() < 0.2
    few = plain or "shrink" in options
    mix.spelt_as_formula = not plain and random.random() < 0.55
    if mix.spelt_as_formula:
        terms = random.choice(PIECES[:5] if few else PIECES)
        extras = random.sample(EXTRAS[:1] if few else EXTRAS, random.randint(0, 2 - few))
        terms = sorted(terms + [[each] for each in extras if [each] not in terms], key=len)
        if ["weekday(when)"] in terms and random.random() < 0.7:
            options["timezone"] = "Asia/Tokyo"
    else:
        others = ["b"] if few else ["b", "kind", "code", "shop_id"]
        columns = ["a", *(each for each in others if random.random() < 0.55)]
        spelt = {}
        if "code" in columns:
            options["categorical"], spelt["code"] = ["code"], "C(code)"
        if "shop_id" in columns:
            options["numeric"] = ["shop_id"]
        elif not few and random.random() < 0.4:
            options["degree"] = 2
            spelt |= {"a": "poly(a, 2)", "b": "poly(b, 2)"}
        terms = [[spelt.get(each, each)] for each in columns]
        if not few and (partner := random.choice(["b", "kind", ""])) in columns:
            options["interactions"] = [f"a:{partner}"]
            terms.append(["a", partner])
        options |= random.choice([{"features": columns}, {"exclude": ["noise"]}, {}])
    mix.terms = terms
    if "bounds" in options:
        first = {"poly(a, 2)": "a", "spline(a, 3)": "spline(a, 3)[1]"}
        first["fourier(a, 2, 1)"] = "fourier(a, 2, 1)[sin1]"
        options["bounds"] = [f"{first.get(terms[0][0], terms[0][0])}<=0.25"]
        options["bounds"] += ["kind[SA]>=0.1"] * (["kind"] in terms)


def draw_rows(mix, count):
    options, rng, random = mix.options, np.random.default_rng(mix.seed), Random(f"rows {mix.seed}")
    added = random.choice([1, 9, 60])
    n = count + added + 12
    unit = rng.integers(12 if {"shrink", "cluster"} & options.keys() else 3, size=n)
    kind = rng.integers(3, size=n)
    if "shrink" not in options and random.random() < 0.4:  # The append brings new values.
        unit[count : count + added : 2], kind[count : count + added : 3] = 12, 3
    rows = pd.DataFrame(
        {
            "a": rng.uniform(0.5, 2.5, n).round(4),
            "b": rng.normal(size=n).round(4),
            "kind": np.array(["EU", "Né", "SA", "AF"], object)[kind],
            "code": rng.choice([5, 10, 20], n),
            "shop_id": rng.integers(1, 5, n),
            "noise": rng.normal(size=n).round(4),
            "when": pd.date_range("2026-01-01", periods=n, freq="31h", tz="UTC"),
            "unit": [f"u{each}" for each in unit],
            "side": rng.integers(2, size=n),
            "batch": [f"b{each // 7}" for each in range(n)],
            "days": rng.integers(1, 5, n),
            "w": rng.choice(4, n, p=[0.04, 0.4, 0.3, 0.26]) if "weight_column" in options else 1,
        }
    )
    level, slope = rng.normal(size=(2, 13))[:, unit] * 0.3
    mean = level + (0.6 + slope) * (rows.a - 1.5) - 0.4 * rows.b + 0.3 * (kind == 1)
    rows["y"] = _target(options, mean.to_numpy(), rows.days, rng)
    if "loss" not in options and "shrink" not in options and random.random() < 0.3:
        rows.loc[[3, 8, 9], "unit"] = ["alone", "pair", "pair"]
    if options.get("missing") != "error":
        for column, share in {"b": 0.12, "kind": 0.15, "y": 0.03, "unit": 0.02}.items():
            if random.random() < 0.5:
                gaps = rng.random(n) < share
                gaps[count] = False
                rows.loc[gaps & (rows.index < count + added), column] = None
    rows.loc[count, "w"] = 1
    mix.first, mix.later, mix.fresh = rows[:count], rows[count:-12], rows[-12:]
    if "time_column" in options:
        mix.first, mix.later = (
            each.sample(frac=1, random_state=rng) for each in (mix.first, mix.later)
        )


def _target(options, mean, days, rng):
    if options.get("loss") == "logistic":
        return (rng.logistic(size=len(mean)) < mean) * 1.0
    if options.get("loss") == "poisson":
        return rng.poisson(np.exp(mean + 0.5) * (days if "exposure_column" in options else 1)) * 1.0
    amount = 2 + mean + 0.3 * rng.standard_t(5, len(mean))
    return (np.exp(amount) if "log_target" in options else amount).round(5)
