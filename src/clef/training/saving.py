"""From a trained forecaster to a run's folder: its intervals, then the effects of conditions."""

import json
import logging
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from safetensors.torch import load
from torch import Tensor

from clef.cells.atlas import Atlas
from clef.cells.atlas_effects import atlas_effects
from clef.cells.unseen_factors import transfer
from clef.effects.dosing import Dosing
from clef.effects.estimate import estimate_effects
from clef.effects.recipients import Recipients
from clef.effects.records import Cohort
from clef.options import FILES
from clef.outputs import check_folder
from clef.training.calibration import TARGETS, calibrate
from clef.training.datamodule import TrajectoryDataModule
from clef.training.dependence import fit_copula
from clef.training.trained import FORMAT_VERSION, Trained
from clef.training.trainer import FORECASTER
from clef.training.untreated import fit_untreated
from clef.training.weights import stored_forecaster

log = logging.getLogger(__name__)


def check_out(out: Path, data: TrajectoryDataModule) -> None:
    check_folder(out, "run", [data.path, *(getattr(data.options, name) for name in FILES)])


def describe_job(data: TrajectoryDataModule) -> str:
    """Alike for two fits only if they would give the same run. It also names a stored search."""
    dataset = data.dataset
    job = {"data": dataset.fingerprint, "format": FORMAT_VERSION, **asdict(data.options)}
    if data.transfer:
        job["from_data"] = data.transfer.source.fingerprint
    return json.dumps(job)


def checkpoints_for(folder: Path, data: TrajectoryDataModule) -> Path:
    """The folder for checkpoints. What an interrupted fit left is kept only for the same job."""
    checkpoints = folder / "checkpoints"
    record, described = checkpoints / "job.json", describe_job(data)
    if record.exists() and record.read_text() == described:
        log.info("Resuming an interrupted fit.")
    else:
        shutil.rmtree(folder)
        checkpoints.mkdir(parents=True)
        record.write_text(described)
    return checkpoints


def finish_run(data: TrajectoryDataModule, checkpoints: Path) -> None:
    """Write the run of the forecaster in `checkpoints`, in the folder around it."""
    write_run(data, load((checkpoints / FORECASTER).read_bytes()), checkpoints.parent)
    shutil.rmtree(checkpoints)


def write_run(data: TrajectoryDataModule, weights: Mapping[str, Tensor], folder: Path) -> None:
    dataset, schema, options = data.dataset, data.schema, data.options
    forecaster = stored_forecaster(schema, options, weights)
    if data.scored_split == "training":
        log.warning(
            "No validation subject was measured twice, so the run was scored and its intervals "
            "were calibrated on training subjects. Expect larger errors on new subjects, and "
            "intervals that are too narrow."
        )
    if schema.vocabulary.table.height:
        log.info("Estimating effects.")
    cohort = Cohort(dataset, schema)
    calibration = calibrate(
        forecaster, data.held_out(TARGETS), data.training_sample(), len(schema.variables)
    )
    sample = [records.histories for records in cohort.sample]
    atlas, codes = Atlas.read(dataset.extra), schema.vocabulary.table["code"].to_list()
    effects = atlas_effects(atlas, codes) if atlas else estimate_effects(cohort)
    untreated, effects = fit_untreated(forecaster, calibration.stretch, effects, sample, schema)
    recipients = Recipients.of((records.histories for records in cohort), schema)
    if atlas:
        tried = transfer(effects, schema)
        effects = replace(effects, lends=bool(tried and tried.is_shown))
        recipients = replace(
            recipients, count=np.array([atlas.evidence.get(c, 0) for c in codes], int)
        )
    shards = (shard.load() for shard in dataset.shards("train"))
    Trained(
        schema,
        options,
        forecaster,
        effects,
        calibration,
        fit_copula(forecaster, data.held_out_histories()),
        recipients,
        dataset.path.resolve(),
        dataset.fingerprint,
        untreated,
        Dosing.of(effects.codes, (records.histories for records in cohort), shards, schema),
        atlas,
    ).write(folder)
