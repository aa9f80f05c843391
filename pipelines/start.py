"""Choose the weights that training starts from. They are copied, so that starting from none doesn't depend on them."""

import shutil

from pipelines.settings import Settings
from pipelines.stage import output, run, write_json
from popout.manifest import BOTTOM_UP_FILE, BUNDLED, TOP_DOWN_FILE


def main(settings: Settings) -> None:
    with output("start") as out:
        write_json(out / "start.json", settings.start.model_dump())
        if settings.start.weights == "bundled":
            for name in (TOP_DOWN_FILE, BOTTOM_UP_FILE):
                shutil.copyfile(BUNDLED / name, out / name)


if __name__ == "__main__":
    run(main)
