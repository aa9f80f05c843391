import os

import pytest

from popout.structures.result import png_bytes

os.environ.pop("POPOUT_ADMIN_KEY", None)
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Servers start by fork and exec, and need none of gRPC's handlers.


@pytest.fixture(scope="session")
def image(park):
    return {"image": png_bytes(park)}
