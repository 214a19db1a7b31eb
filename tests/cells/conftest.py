import numpy as np
import pandas as pd
import pytest
from anndata import AnnData


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLEF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def make_course():
    """Cells of two lineages over four days. TFA rises in one and TFB in the other."""

    def make(cells_a_day=40, genes=12):
        rng = np.random.default_rng(0)
        day = np.repeat([0.0, 1.0, 2.0, 4.0], cells_a_day)
        lineage = np.arange(len(day)) % 2
        values = rng.uniform(0, 0.3, (len(day), genes))
        values[:, 0] += day * (lineage == 0)
        values[:, 1] += day * (lineage == 1)
        values[:, 2:8] += 4 * lineage[:, None]
        values[:, 8] = np.where(day >= 2, 3 + values[:, 8], 0)  # silent, then on
        obs = pd.DataFrame({"day": day, "lineage": lineage}).rename(index="cell{}".format)
        names = ["TFA", "TFB", *(f"g{index}" for index in range(2, genes))]
        return AnnData(values.round(3).astype(np.float32), obs, pd.DataFrame(index=names))

    return make


@pytest.fixture
def course(make_course):
    return make_course()
