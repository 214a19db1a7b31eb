"""A LightningDataModule for each source, whose `prepare_data` runs that source's recipe."""

from pathlib import Path
from typing import Any, ClassVar

from clef.options import Options
from clef.tables.reading import TableSource
from clef.tables.standard import Tables
from clef.training.datamodule import TrajectoryDataModule
from clef_recipes.preparing import default_out, prepare


class RecipeDataModule(TrajectoryDataModule):
    """Prepares `raw` into the dataset at `path`, then serves it.

    `recipe_options` go to `clef_recipes.prepare`.
    """

    source: ClassVar[str]

    def __init__(
        self,
        raw: TableSource | Tables | None = None,
        path: str | Path | None = None,
        options: Options | None = None,
        **recipe_options: Any,
    ) -> None:
        demo = recipe_options.get("demo", False)
        super().__init__(path or default_out(self.source, raw, demo), options)
        self.raw = raw
        self.recipe_options = recipe_options
        self.prepare_data_per_node = False  # one writer, for nodes that share a disk
        self._prepared = False

    def prepare_data(self) -> None:
        """Run the recipe once for this object, so that an older dataset is never served."""
        if not self._prepared:
            prepare(self.source, self.raw, self.path, **self.recipe_options)
            self._prepared = True


class EicuDataModule(RecipeDataModule):
    source = "eicu"


class MimicDataModule(RecipeDataModule):
    source = "mimic"


class OmopDataModule(RecipeDataModule):
    source = "omop"


class MedsDataModule(RecipeDataModule):
    source = "meds"


class Physionet2012DataModule(RecipeDataModule):
    source = "physionet2012"


class WotDataModule(RecipeDataModule):
    source = "wot"


class TableDataModule(RecipeDataModule):
    source = "table"
