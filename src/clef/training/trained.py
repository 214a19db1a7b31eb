"""Everything that a fit learns, and its folder on disk: safetensors, JSON and Parquet."""

from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from clef.cells.atlas import Atlas
from clef.cells.format1 import effects_on_genes
from clef.cells.programmes import Programmes
from clef.effects import format1
from clef.effects.dosing import Dosing
from clef.effects.fitted import Effects
from clef.effects.recipients import Recipients
from clef.effects.untreated import Untreated
from clef.errors import ClefError
from clef.features.embeddings.embedder import Embedder
from clef.features.representation import Representation
from clef.features.schema import Schema
from clef.features.vocabulary import Vocabulary, with_every_column
from clef.model.copula import Copula
from clef.model.encoders.moment import copy_model
from clef.model.forecaster import Forecaster
from clef.options import Options
from clef.outputs import read_manifest, write_manifest
from clef.training.calibration import Calibration
from clef.training.format2 import widened
from clef.training.weights import stored_forecaster

FORMAT_VERSION = 3
WEIGHTS = "weights.safetensors"
CODES = "codes.parquet"
EFFECTS = "effects.parquet"
MOMENT = "moment"
LOG = Path("logs", "forecasts.csv")
TRIALS_TABLE = Path("tuning", "trials.csv")
FORECASTER = "forecaster."  # begins the names of its weights


@dataclass(frozen=True)
class Trained:
    schema: Schema
    options: Options
    forecaster: Forecaster
    effects: Effects
    calibration: Calibration
    copula: Copula | None  # before format 3, a run learnt a median and an interval alone
    recipients: Recipients
    dataset: Path  # where the training data was: only `evaluate` looks there
    fingerprint: str
    untreated: Untreated | None = None  # these two came with the copula
    dosing: Dosing | None = None
    atlas: Atlas | None = None  # of a time course of cells

    def require_copula(self, question: str) -> Copula:
        if self.copula is None:
            raise ClefError(
                f"{question} needs whole distributions, and this run was fitted before Clef "
                "learnt them. Fit it again with `clef fit`."
            )
        return self.copula

    def write(self, folder: Path) -> None:
        copula = self.require_copula("Saving a run")
        arrays = asdict(self.calibration) | asdict(copula) | asdict(self.recipients)
        assert self.untreated and self.dosing
        arrays |= asdict(self.untreated) | asdict(self.dosing)
        tensors = self.forecaster.state_dict(prefix=FORECASTER) | {
            name: torch.tensor(a).contiguous() for name, a in arrays.items()
        }
        (folder / WEIGHTS).write_bytes(save(tensors))
        self.schema.vocabulary.table.write_parquet(folder / CODES)
        self.effects.write(folder / EFFECTS)
        for name, table in (self.atlas.tables() if self.atlas else {}).items():
            table.write_parquet(folder / f"{name}.parquet")
        content = {
            "lends_effects": self.effects.lends,
            "options": asdict(self.options),
            "dataset": str(self.dataset),
            "fingerprint": self.fingerprint,
            "schema": self.schema.to_json(),
            "embedder": self.schema.vocabulary.embedder.write(folder),
        }
        if self.forecaster.moment:
            copy_model(self.options.moment_model, folder / MOMENT)
        write_manifest(folder, "run", FORMAT_VERSION, content)

    @classmethod
    def read(cls, folder: Path) -> "Trained":
        manifest = read_manifest(folder, "run", FORMAT_VERSION)
        try:
            codes = with_every_column(pl.read_parquet(folder / CODES, glob=False))
            embedder = Embedder.read(folder, manifest["embedder"])
            stored = manifest["schema"]
            programmes = stored["programmes"] and Programmes.from_json(stored["programmes"])
            vocabulary = Vocabulary(codes, embedder)
            schema = Schema.from_json(stored, vocabulary, programmes or Representation())
            options = Options(**{"programmes": bool(programmes)} | manifest["options"])
            if (folder / MOMENT).is_dir():
                options = replace(options, moment_model=str(folder / MOMENT))
            tensors = load((folder / WEIGHTS).read_bytes())
            arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
            weights = {
                n.removeprefix(FORECASTER): t
                for n, t in tensors.items()
                if n.startswith(FORECASTER)
            }
            if manifest["format_version"] < 3:
                weights, copula = widened(weights, schema, options), None
                calibration = Calibration.even(arrays["stretch"])
            else:
                calibration = Calibration(arrays["stretch"], arrays["at_edges"])
                copula = Copula(arrays["shares"], arrays["loadings"])
            forecaster = stored_forecaster(schema, options, weights)
            if manifest["format_version"] == 1:
                on_genes = partial(effects_on_genes, programmes, schema, arrays)
                effects = format1.converted(arrays, schema, on_genes if programmes else None)
                count = codes["subjects"].to_numpy()
            else:
                effects, count = Effects.read(folder / EFFECTS), arrays["count"]
                effects = replace(effects, lends=manifest.get("lends_effects", True))
            recipients = Recipients(count, arrays["low"], arrays["high"])
            untreated, dosing = (_stored(kind, arrays) for kind in (Untreated, Dosing))
            atlas = Atlas.read(partial(_table, folder))
            source = Path(manifest["dataset"]), manifest["fingerprint"]
        except ClefError:
            raise
        except (
            FileNotFoundError,
            AttributeError,
            ValueError,
            KeyError,
            TypeError,
            RuntimeError,
            SafetensorError,
            pl.exceptions.PolarsError,
        ) as error:
            raise ClefError(
                f"The run {folder} is incomplete or damaged. Copy it again, or fit it again."
            ) from error
        learnt = forecaster, effects, calibration, copula, recipients
        return cls(schema, options, *learnt, *source, untreated, dosing, atlas)


def _table(folder: Path, name: str) -> pl.DataFrame | None:
    path = folder / f"{name}.parquet"
    return pl.read_parquet(path, glob=False) if path.exists() else None


def _stored(kind: type, arrays: dict[str, Any]) -> Any:
    """None where the run's format had no such arrays."""
    found = {field.name: arrays[field.name] for field in fields(kind) if field.name in arrays}
    return kind(**found) if found else None
