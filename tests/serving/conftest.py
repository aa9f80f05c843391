import pytest

from popout.result import png_bytes


@pytest.fixture(scope="session")
def image(park):
    return {"image": png_bytes(park)}
