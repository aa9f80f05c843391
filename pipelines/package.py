"""Build the champion's TorchServe archives."""

from pipelines.settings import Settings
from pipelines.stage import DATA, output, run
from popout.serving.archives import build_archives


def main(settings: Settings) -> None:
    """Write one archive for each endpoint to data/archives."""
    with output("archives") as out:
        build_archives(DATA / "champion", out)


if __name__ == "__main__":
    run(main)
