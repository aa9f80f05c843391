"""Make the built-in data set."""

from pipelines.settings import Settings
from pipelines.stage import output, run
from popout.data.sample import write_sample


def main(settings: Settings) -> None:
    """Write the images and their labels to data/sample."""
    with output("sample") as out:
        write_sample(out, settings.sample.images)


if __name__ == "__main__":
    run(main)
