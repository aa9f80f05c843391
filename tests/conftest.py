import os

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from scipy import ndimage
from skimage import data, filters, measure, segmentation

import popout

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ.pop("POPOUT_API_KEY", None)
os.environ.pop("MLFLOW_TRACKING_URI", None)  # never a team's real server
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest file first, so that two processes finish at about the same time."""
    items.sort(key=lambda item: item.path.name != "test_repro.py")


@pytest.fixture(scope="session")
def model():
    return popout.load(device="cpu")


@pytest.fixture(scope="session")
def accurate():
    return popout.load("accurate", "cpu")


@pytest.fixture(scope="session")
def photos():
    names = ("chelsea", "coffee", "coins", "astronaut", "grass", "gravel", "brick", "rocket")
    return {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name in names}


@pytest.fixture(scope="session")
def cat(model, photos):
    return model.concept([photos["chelsea"]], name="cat")


@pytest.fixture(scope="session")
def park(photos):
    """A cat at 300,200,480,320 and a cup at 40,40,170,190, on grass."""
    image = photos["grass"].resize((512, 384))
    image.paste(photos["chelsea"].resize((180, 120)), (300, 200))
    image.paste(photos["coffee"].crop((168, 16, 412, 300)).resize((130, 150)), (40, 40))
    return image


@pytest.fixture(scope="session")
def coins():
    """The boxes (24, 4) and the masks (24, H, W) of scikit-image's coins, by a watershed."""
    grey = data.coins()
    flooded = segmentation.watershed(filters.sobel(grey), (grey < 30) + 2 * (grey > 150))
    numbers = measure.label(ndimage.binary_fill_holes(flooded == 2))
    regions = [region for region in measure.regionprops(numbers) if region.area > 500]
    assert len(regions) == 24
    return np.array([r.bbox for r in regions])[:, [1, 0, 3, 2]], np.array([numbers == r.label for r in regions])
