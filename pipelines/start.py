"""Choose the configuration and the weights that training starts from.

They are copied, so that a run which starts from nothing doesn't depend on the bundled model.
"""

import shutil
from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import build
from popout.config import ModelConfig
from popout.io.manifest import BOTTOM_UP_FILE, BUNDLED, CONFIG_FILE, TOP_DOWN_FILE


def main(settings: Settings, out: Path) -> None:
    """Write the bundled model's configuration and heads, or the default configuration alone."""
    (out / CONFIG_FILE).write_bytes(ModelConfig().to_json())
    for name in (CONFIG_FILE, TOP_DOWN_FILE, BOTTOM_UP_FILE) if settings.start.weights == "bundled" else ():
        shutil.copyfile(BUNDLED / name, out / name)


if __name__ == "__main__":
    build("fast", "start", main)
