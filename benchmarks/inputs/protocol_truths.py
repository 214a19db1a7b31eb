"""What truly follows a protocol in our simulators, for new subjects whose records stop at a start.

Shapes: N subjects, T times from the start, S futures of each.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from clef_recipes.simulators import icu, simulation, tumour

FUTURES = 400


class Protocol(NamedTuple):
    """At each check, give the dose if the variable is past the threshold."""

    code: str
    dose: float
    variable: str
    sign: str
    threshold: float
    every: int

    def __str__(self) -> str:
        event = f"{self.variable}{self.sign}{self.threshold:g}"
        return f"give {self.code}={self.dose:g} when {event} every {self.every}"

    def doses(self, values: np.ndarray, elapsed: int) -> np.ndarray:
        fires = values > self.threshold if self.sign == ">" else values < self.threshold
        return self.dose * fires * (elapsed % self.every == 0)


def once(code: str, dose: float, variable: str) -> Protocol:
    return Protocol(code, dose, variable, ">", -np.inf, 10**9)


@dataclass(frozen=True)
class Stays:
    """Log values are jointly normal, so their distribution given a stay's record is exact."""

    tables: dict[str, pl.DataFrame]
    lab: str
    untreated: np.ndarray  # [N, T, S] hourly log values, with no dose from the start

    @classmethod
    def drawn(cls, lab: str, hours: int, count: int, seed: int) -> "Stays":
        """Each stay starts at its fourth measurement of the lab."""
        whole, rng = icu.simulate(count, seed), np.random.default_rng(seed)
        events, conditions, subjects = pl.collect_all(
            [whole.events, whole.conditions, whole.subjects.drop("split")]
        )
        fourth = pl.col("time").sort().get(3, null_on_oob=True)
        starts = events.filter(variable=lab).group_by("subject_id").agg(start=fourth).drop_nulls()
        events, conditions = (
            table.join(starts, "subject_id").filter(kept).drop("start")
            for table, kept in [
                (events, pl.col("time") <= pl.col("start")),
                (conditions, pl.col("time") < pl.col("start")),
            ]
        )
        futures = [
            _stay_futures(
                events.filter(subject_id=subject),
                conditions.filter(subject_id=subject),
                subjects.row(subject, named=True),
                lab,
                start + np.arange(hours + 1),
                rng,
            )
            for subject, start in starts.sort("subject_id").rows()
        ]
        tables = {"events": events, "conditions": conditions, "subjects": subjects}
        return cls(tables, lab, np.array(futures))

    def under(self, protocol: Protocol) -> np.ndarray:
        """[N, T, S] as measured."""
        logs, hours = self.untreated.copy(), np.arange(self.untreated.shape[1])
        drug, decimals = icu.DRUGS[protocol.code], icu.LABS[self.lab].decimals
        for hour in hours[: -1 : protocol.every]:
            doses = protocol.doses(np.exp(logs[:, hour]).round(decimals), hour)
            logs += doses[:, None] * drug.effect(hours - hour)[:, None]
        return np.exp(logs).round(decimals)


def _stay_futures(
    events: pl.DataFrame,
    conditions: pl.DataFrame,
    person: dict,
    asked: str,
    times: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """[T, S], of which the first is the value just measured."""
    known = events.height
    names = np.array([*events["variable"], *[asked] * (len(times) - 1)])
    time = np.append(events["time"], times[1:])
    typical, set_point, severity, drift, noise, per_decade, if_male = (
        np.array([getattr(icu.LABS[name], field) for name in names])
        for field in ("typical", "set_point", "severity", "drift", "noise", "per_decade", "if_male")
    )
    decades = (person["age"] - 63) / 10
    mean = np.log(typical) + per_decade * decades + if_male * ((person["sex"] == "male") - 0.5)
    mean += severity * (0.6 * np.exp(-time / 36) - 0.2 + 0.1 * decades)
    for at, code, dose in conditions["time", "code", "value"].rows():
        mean += (names == icu.DRUGS[code].lab) * (dose or 1) * icu.DRUGS[code].effect(time - at)
    apart = np.abs(time[:, None] - time)
    own = np.outer(set_point, set_point) + np.outer(drift, drift) * np.exp(-apart / 10)
    covariance = np.outer(severity, severity) * np.exp(-apart / 60) + np.diag(noise**2)
    root = np.linalg.cholesky(covariance + own * (names[:, None] == names))
    seen = np.linalg.solve(root[:known, :known], np.log(events["value"].to_numpy()) - mean[:known])
    futures = root[known:, known:] @ rng.standard_normal((len(times) - 1, FUTURES))
    futures += (mean[known:] + root[known:, :known] @ seen)[:, None]
    now = np.log(events.filter(variable=asked, time=times[0])["value"].item())
    return np.vstack([np.full(FUTURES, now), futures])


@dataclass(frozen=True)
class Tumours:
    """The truth knows each tumour's hidden rates, which its record shows only roughly."""

    tables: dict[str, pl.DataFrame]
    rates: tumour.Tumours
    volume: np.ndarray  # [N] at the start
    leftover: np.ndarray  # [N] of chemotherapy
    noise: np.ndarray  # [T - 1, S, N]

    @classmethod
    def drawn(
        cls, volumes: tuple[float, float], days: int, count: int, seed: int, gamma: float
    ) -> "Tumours":
        """Of `count` patients, those whose volume is in a range on day 10."""
        rng, start = np.random.default_rng(seed), 10
        types = rng.integers(1, 4, count)
        record = tumour._treat(rng, tumour.Tumours.draw(rng, types), gamma)
        now = record.volume[:, start]
        kept = np.flatnonzero((now >= volumes[0]) & (now <= volumes[1]))
        past = np.arange(start + 1)
        doses = {code: given[kept, :start] for code, given in record.doses.items()}
        kinds = np.char.add("type ", types[kept].astype(str))
        tables = {
            "events": simulation.events_table(past, {"volume": record.volume[kept][:, past]}),
            "conditions": simulation.conditions_table(past[:-1], doses),
            "subjects": pl.DataFrame({"subject_id": np.arange(len(kept)), "patient_type": kinds}),
        }
        noise = rng.normal(0, tumour.NOISE, (days, FUTURES, len(kept)))
        return cls(
            tables, record.tumours.take(kept), now[kept], record.leftover[kept, start], noise
        )

    def under(self, protocol: Protocol) -> np.ndarray:
        """[N, T, S]"""
        volumes, drug = [np.tile(self.volume, (FUTURES, 1))], self.leftover
        for day, noise in enumerate(self.noise):
            doses = protocol.doses(volumes[-1], day)
            drug = drug + doses * (protocol.code == tumour.CHEMOTHERAPY)
            gray = doses * (protocol.code == tumour.RADIOTHERAPY)
            volumes.append(self.rates.grow(volumes[-1], drug, gray, noise))
            drug = drug / 2
        return np.moveaxis(volumes, 2, 0)
