"""Choose the weights that training starts from. They are copied, so that starting from none doesn't depend on them."""

import shutil
from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import build, write_json
from popout.io.manifest import BOTTOM_UP_FILE, BUNDLED, TOP_DOWN_FILE


def main(settings: Settings, out: Path) -> None:
    write_json(out / "start.json", settings.start.model_dump())
    if settings.start.weights == "bundled":
        for name in (TOP_DOWN_FILE, BOTTOM_UP_FILE):
            shutil.copyfile(BUNDLED / name, out / name)


if __name__ == "__main__":
    build("fast", "start", main)
