import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CLEF_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CLEF_TEST_DATA does not name the folder of real data")
    return Path(folder)
