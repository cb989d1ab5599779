from pathlib import Path

import numpy as np
import pytest
import skimage.data
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def micrograph():
    """Real tissue that every install has, taken as 0.5 µm/px."""
    pixels = np.ascontiguousarray(skimage.data.immunohistochemistry()[160:480, 200:500])
    pixels.flags.writeable = False
    return pixels
