"""Everything that a fit learns, and its folder on disk: safetensors, JSON and Parquet."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from clef.effects import format1
from clef.effects.fitted import Effects
from clef.effects.recipients import Recipients
from clef.errors import ClefError
from clef.features.embeddings.embedder import Embedder
from clef.features.schema import Schema
from clef.features.vocabulary import Vocabulary
from clef.model.encoders.moment import copy_model
from clef.model.forecaster import Forecaster
from clef.options import Options
from clef.outputs import read_manifest, write_manifest

FORMAT_VERSION = 2
WEIGHTS = "weights.safetensors"
CODES = "codes.parquet"
EFFECTS = "effects.parquet"
MOMENT = "moment"
FORECASTER = "forecaster."  # begins the names of its weights


@dataclass(frozen=True)
class Trained:
    schema: Schema
    options: Options
    forecaster: Forecaster
    effects: Effects
    stretch: np.ndarray  # [V] calibrates the forecaster's spread
    recipients: Recipients
    dataset: Path  # where the training data was: only `evaluate` looks there
    fingerprint: str

    def write(self, folder: Path) -> None:
        arrays = {"stretch": self.stretch, **asdict(self.recipients)}
        tensors = self.forecaster.state_dict(prefix=FORECASTER) | {
            name: torch.tensor(a) for name, a in arrays.items()
        }
        (folder / WEIGHTS).write_bytes(save(tensors))
        self.schema.vocabulary.table.write_parquet(folder / CODES)
        self.effects.write(folder / EFFECTS)
        content = {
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
            codes = pl.read_parquet(folder / CODES, glob=False)
            if is_format_1 := manifest["format_version"] == 1:
                codes = codes.select(
                    pl.exclude("vector"), pl.lit(None, pl.String).alias("unit"), "vector"
                )
            embedder = Embedder.read(folder, manifest["embedder"])
            schema = Schema.from_json(manifest["schema"], Vocabulary(codes, embedder))
            options = Options(**manifest["options"])
            if (folder / MOMENT).is_dir():
                options = replace(options, moment_model=str(folder / MOMENT))
            tensors = load((folder / WEIGHTS).read_bytes())
            arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
            with torch.random.fork_rng(devices=[]):
                forecaster = Forecaster(schema, options).eval().requires_grad_(False)
            weights = {
                n.removeprefix(FORECASTER): t
                for n, t in tensors.items()
                if n.startswith(FORECASTER)
            }
            forecaster.load_state_dict(weights)
            if is_format_1:
                effects, count = format1.converted(arrays, schema), codes["subjects"].to_numpy()
            else:
                effects, count = Effects.read(folder / EFFECTS), arrays["count"]
            stretch, recipients = (
                arrays["stretch"],
                Recipients(count, arrays["low"], arrays["high"]),
            )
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
        return cls(schema, options, forecaster, effects, stretch, recipients, *source)
