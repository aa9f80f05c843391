import os

import pytest
from hypothesis import settings
from PIL import Image
from skimage import data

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
