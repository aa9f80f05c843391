"""Put the trained halves together as a model folder."""

import shutil

from pipelines.settings import Settings
from pipelines.stage import DATA, WEIGHTS, output, run
from popout.encoders.weights import DINOV2
from popout.manifest import BOTTOM_UP_FILE, TOP_DOWN_FILE, Manifest


def main(settings: Settings) -> None:
    parts = {file.name: file for file in (DATA / "index/corpus").iterdir()}
    parts |= {BOTTOM_UP_FILE: DATA / "discovery" / WEIGHTS, TOP_DOWN_FILE: DATA / "background" / WEIGHTS}
    with output("model") as out:
        for name, file in parts.items():
            if file.exists():  # without labels there is no top-down half
                shutil.copyfile(file, out / name)
        Manifest.seal(out, settings.method, DINOV2)


if __name__ == "__main__":
    run(main)
