"""How close `simulate` comes to the truth, and how often its 95% intervals cover it.

    python benchmarks/seqcf_truth.py [--patients 20000] [--cohorts 20] [WORLD]...

The error is relative to the true difference. `crude` is the unadjusted difference between the
treated and the untreated. Every option of the study is at its default.
"""

import argparse
from functools import partial

import numpy as np
import polars as pl

import seqcf_worlds as worlds
from clef import seqcf
from clef.seqcf.models.conditionals import Mechanisms
from clef.seqcf.questions.simulation import simulate
from clef_recipes.simulators import longcovid


def longcovid_cohort(patients, seed):
    tables = longcovid.simulate(patients, seed)
    return seqcf.build([tables.events, tables.conditions], tables.subjects).cohort


def questions():
    """For each name: a maker of cohorts, the study, the question, and the true differences."""
    effects = longcovid.true_effect({"Insulin_history": 1}, subjects=400_000, seed=10**6)
    wanted = effects.filter(pl.col("feature").is_in(["Glucose_H_last", "N17_last", "outcome"]))
    yield (
        "longcovid",
        longcovid_cohort,
        None,
        (["Insulin"], []),
        dict(wanted["feature", "difference"].rows()),
    )
    for name, world in worlds.WORLDS.items():
        if name == "feedback":
            question, settings = ([], ["Drug"]), {"Drug_history": 0, "Drug_past": 0}
        else:
            question, settings = (["Drug"], []), {"Drug_history": 1}
        yield (
            name,
            partial(worlds.cohort, world),
            worlds.STUDY,
            question,
            worlds.truth(world, settings),
        )


def answer(frame, study, give, withhold):
    """What `fit` then `simulate` return, without training the boosted model that goes unused."""
    cohort = seqcf.read_cohort(frame, study)
    found = simulate(Mechanisms.learn(cohort), cohort.filled(), give, withhold, ())
    return found.table.join(found.crude, on="feature")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*")
    parser.add_argument("--patients", type=int, default=20_000)
    parser.add_argument("--cohorts", type=int, default=20)
    options = parser.parse_args()
    print("world      feature          truth   crude  mean error  within 20%  sign right  covered")
    covered = []
    for name, make, study, question, truth in questions():
        if options.worlds and name not in options.worlds:
            continue
        answers = pl.concat(
            answer(make(options.patients, seed), study, *question)
            for seed in range(options.cohorts)
        )
        for feature, true in truth.items():
            rows = answers.filter(feature=feature)
            error = (rows["difference"] / true - 1).abs()
            inside = (rows["lower"] <= true) & (rows["upper"] >= true)
            crude = (rows["crude_as_asked"] - rows["crude_others"]).mean()
            covered.append(inside.mean())
            print(
                f"{name:10} {feature:14} {true:+7.3f} {crude:+7.3f} {error.mean():11.1%} "
                f"{(error < 0.2).mean():11.0%} {(rows['difference'] * true > 0).mean():11.0%} "
                f"{inside.mean():8.0%}",
                flush=True,
            )
    print(f"Coverage over all {len(covered) * options.cohorts} intervals: {np.mean(covered):.1%}")


if __name__ == "__main__":
    main()
