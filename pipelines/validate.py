"""The gate: every later stage reads the copy of the data set that only a pass here writes."""

from pipelines.expectations import check
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, run, write_json
from popout.errors import InputError
from popout.files import write_whole
from popout.report import printable
from popout.training.dataset import Dataset

REPORT = DATA / "gate.txt"
SHOWN = 10


def main(settings: Settings) -> None:
    dataset = Dataset.load(DATA / "ingested.json")
    verdict = check(dataset, settings.gate.max_fault_share)
    counts = [f"{name}: {count}" for name, count in verdict.counts.items()]
    lines = [printable(line) for line in (*verdict.failures, *verdict.remarks)]
    write_whole(REPORT, "\n".join([*counts, *lines, ""]).encode())
    print(", ".join(counts), *lines[:SHOWN], *[f"... and more in {REPORT}"] * (len(lines) > SHOWN), sep="\n")
    if verdict.failures:
        raise InputError(f"the data set failed its gate; {REPORT} lists every fault")
    write_json(METRICS / "data.json", verdict.counts)
    dataset.save(DATASET)


if __name__ == "__main__":
    run(main)
