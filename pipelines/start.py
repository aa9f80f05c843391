"""Choose the configuration and the weights that training starts from.

They are copied, so that a run which starts from nothing doesn't depend on the bundled model.
"""

import json
import shutil

from pipelines.settings import Settings
from pipelines.stage import DATA, output, run, write_json
from popout.config import ModelConfig
from popout.io.manifest import BOTTOM_UP_FILE, BUNDLED, CONFIG_FILE, TOP_DOWN_FILE

START = DATA / "start"


def start_config() -> ModelConfig:
    """Read the configuration that this stage chose."""
    return ModelConfig.from_dict(json.loads((START / CONFIG_FILE).read_bytes()))


def main(settings: Settings) -> None:
    """Write the bundled model's configuration and heads, or the default configuration alone."""
    with output("start") as out:
        if settings.method == "fast" and settings.start.weights == "bundled":
            for name in (CONFIG_FILE, TOP_DOWN_FILE, BOTTOM_UP_FILE):
                shutil.copyfile(BUNDLED / name, out / name)
        else:  # The `paper` method writes it too, since DVC needs the file that its skipped stages depend on.
            (out / CONFIG_FILE).write_bytes(ModelConfig().to_json())
    # Stages depend on this rather than on the numbers of epochs, so that changing those encodes nothing again.
    write_json(DATA / "plan.json", {"trains_heads": settings.trains_heads})


if __name__ == "__main__":
    run(main)
