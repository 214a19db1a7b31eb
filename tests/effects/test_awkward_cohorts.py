"""On any cohort, however small or odd, an answer is either whole or absent."""

import numpy as np
import polars as pl
import pytest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
VALUES = [
    lambda rng, shape: rng.normal(0, 1, shape).cumsum(1),
    lambda rng, shape: rng.lognormal(10, 2, shape),
    lambda rng, shape: (rng.random(shape) < 0.1) * 1.0,
    lambda rng, shape: rng.normal(1e-6, 1e-9, shape),
]


def awkward(rng):
    count, steps = int(rng.choice([4, 12, 40, 150])), int(rng.choice([2, 3, 9]))
    shape, is_regular = (count, steps), rng.random() < 0.5
    times = np.ones(shape).cumsum(1) if is_regular else rng.lognormal(0, 2, shape).cumsum(1)
    subject = np.indices(shape)[0]
    events, doses, size = [], [], np.zeros(shape)
    for code in range(rng.integers(1, 4)):
        given = rng.random(shape) < rng.choice([0.05, 0.5, 1])
        given[:, rng.choice([1, steps]) :] = False
        given[0, 0] = True
        size[:, 1:] += given.cumsum(1)[:, :-1] * rng.choice([0, 5])
        amount = rng.choice([[np.nan], [1.0, 2, 1000], [-1.0, 0, 3]][rng.integers(3)], shape)
        time = times + rng.choice([0, 0, 0.3, -0.3])
        rows = {"subject_id": subject[given], "time": time[given], "value": amount[given]}
        doses.append(pl.DataFrame(rows).with_columns(code=pl.lit(f"code {code}")))
    for name in range(rng.integers(1, 4)):
        values = VALUES[rng.integers(len(VALUES))](rng, shape)
        kept = rng.random(shape) < (rng.choice([0.3, 1]) if name else 1)
        rows = {"subject_id": subject[kept], "time": times[kept]}
        rows |= {"variable": f"lab {name}", "value": (values + size * values.std())[kept]}
        events.append(pl.DataFrame(rows))
    groups = np.arange(count) % rng.choice([count, count, 3, 1])
    subjects = pl.DataFrame({"subject_id": range(count), "group": groups, "age": rng.random(count)})
    return pl.concat(events), pl.concat(doses), subjects


@pytest.mark.parametrize("seed", range(20))
def test_an_estimate_lies_in_an_interval_of_some_width_or_has_a_reason(fit, seed):
    events, conditions, subjects = awkward(np.random.default_rng(seed))
    run = fit(events, conditions, subjects)
    if run.codes.is_empty():
        pytest.skip("no training subject had a dose")
    found, code = run.effects().table, run.codes["code"][0]
    plans = [f"give {code}@+0; give {code}@+1", f"withhold {code}@1"]
    edited = run.edit(events, ["+1", "+2"], conditions=conditions, subjects=subjects, plans=plans)
    for table, name in [(found, "estimate"), (edited.summary, "difference")]:
        is_unknown = table["verdict"] == "cannot be estimated"
        assert table[name].is_null().equals(is_unknown, check_names=False)
        known = table.filter(~is_unknown)
        assert np.isfinite(known[name, "lower", "upper"].to_numpy()).all()
        assert known.select(pl.col(name).is_between("lower", "upper").all()).item()
    assert found.filter(pl.col("estimate").is_null())["note"].null_count() == 0
    assert (found["upper"] > found["lower"]).all()
