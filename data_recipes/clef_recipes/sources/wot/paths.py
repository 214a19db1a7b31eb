"""Paths through rows of an expression matrix, and their counterfactual branches, as tables."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clef.tables.dense import Dense
from clef.tables.standard import SUMMARY_SCHEMA, ZERO_SHOT, Tables

log = logging.getLogger(__name__)

MOST_BRANCH_VALUES = 3_000_000


@dataclass(frozen=True)
class Paths:
    steps: pl.DataFrame  # subject_id, time, row, and the code (or null) of the step that follows
    subjects: pl.DataFrame
    genes: tuple[str, ...]
    values: np.ndarray  # [rows, genes]

    def tables(self, counts: Mapping[str, int], **extras: pl.DataFrame) -> Tables:
        """`counts` go into the summary, under the table `cells`."""
        order = np.argsort(self.genes)
        genes = tuple(self.genes[column] for column in order)
        dense = Dense(self.steps.select("subject_id", "time", "row"), genes, self.values[:, order])
        lines = [("cells", outcome, count) for outcome, count in counts.items()]
        return Tables(
            dense.events(),
            self.steps.lazy().drop_nulls("code").select("subject_id", "time", "code"),
            self.subjects.lazy(),
            summary=(pl.LazyFrame(lines, SUMMARY_SCHEMA, orient="row"),),
            dense=dense,
            warmup=1,
            extras=extras,
            time_unit="days",
        )

    def with_branches(self, tables: Tables, branches: pl.DataFrame) -> Tables:
        """`branches` is like `steps`, from each subject's last shared step on."""
        start, subject = pl.col("time").min().over("subject_id"), pl.col("subject_id")
        branches = branches.with_columns(start=start, plan=pl.format("branch of {}", subject))
        later = branches.filter(pl.col("time") > pl.col("start"))
        sizes = later.group_by("subject_id").len().sort("subject_id")
        room = max(MOST_BRANCH_VALUES // len(self.genes), sizes["len"].first() or 0)
        kept = sizes.filter(pl.col("len").cum_sum() <= room)
        if kept.height < sizes.height:
            log.info(
                "Kept %d of %d counterfactual pairs, to bound memory.", kept.height, len(sizes)
            )
        if kept.is_empty():
            return tables
        branches, later = (f.join(kept, "subject_id", "semi") for f in (branches, later))

        trained = self.steps.join(self.subjects.filter(split="train"), "subject_id", "semi")["code"]
        is_new = ~pl.col("code").is_in(trained.drop_nulls().unique().implode())
        named = branches.group_by("subject_id", "start", "plan").agg(
            task=pl.when(is_new.any())
            .then(pl.lit(f"{ZERO_SHOT}, unseen code"))
            .otherwise(pl.lit(ZERO_SHOT))
        )
        outcomes = Dense(
            later.select("subject_id", "time", "row"), self.genes, self.values
        ).events()
        plans = branches.drop_nulls("code").select(
            "plan",
            delay=pl.col("time") - pl.col("start"),
            code="code",
            value=pl.lit(None, pl.Float64),
        )
        counterfactuals = outcomes.join(named.lazy(), "subject_id", maintain_order="left").select(
            "subject_id", "start", "plan", "time", "variable", "value", "task"
        )
        return replace(tables, counterfactuals=counterfactuals, plans=plans.lazy())
