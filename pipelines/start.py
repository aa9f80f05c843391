"""Choose the configuration and the weights that training starts from.

They are copied, so that a run which starts from nothing doesn't depend on the bundled model.
"""

import shutil

from pipelines.settings import Settings
from pipelines.stage import output, run
from popout.config import ModelConfig
from popout.io.manifest import BOTTOM_UP_FILE, BUNDLED, CONFIG_FILE, TOP_DOWN_FILE


def main(settings: Settings) -> None:
    """Write the bundled model's configuration and heads, or the default configuration alone."""
    with output("start") as out:
        if settings.method == "fast" and settings.start.weights == "bundled":
            for name in (CONFIG_FILE, TOP_DOWN_FILE, BOTTOM_UP_FILE):
                shutil.copyfile(BUNDLED / name, out / name)
        else:  # The `paper` method writes it too, since DVC needs the file that its skipped stages depend on.
            (out / CONFIG_FILE).write_bytes(ModelConfig().to_json())


if __name__ == "__main__":
    run(main)
