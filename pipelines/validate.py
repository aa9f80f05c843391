"""Validate the data set. Every later stage reads the copy of it that this stage writes only if it passes."""

import json

from pipelines.expectations import check
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, run, write_json
from popout.data.dataset import Dataset, IngestReport
from popout.errors import InputError
from popout.io.terminal import printable
from popout.structures.saving import write_atomically

REPORT = DATA / "gate.txt"
SHOWN = 5  # The terminal shows this many files under each heading.


def main(settings: Settings) -> None:
    """Write the full report, print its start, and raise an InputError if the data set fails."""
    dataset = Dataset.load(DATA / "ingested.json")
    report = IngestReport(**json.loads((DATA / "intake.json").read_bytes()))
    result = check(dataset, report, settings.validation.max_fault_share)
    counts = [f"{name}: {count}" for name, count in result.counts.items()]
    title = f"The data set {dataset.name} {'failed' if result.failures else 'passed'} validation"
    whole = [title, "", *counts, "", *_lines(result.failures, "FAILED: "), *_lines(result.warnings, ""), ""]
    write_atomically(REPORT, "\n".join(whole).encode())
    print(", ".join(counts), *_lines(result.warnings, "", SHOWN), sep="\n", flush=True)
    if result.failures:
        raise InputError("\n".join([f"{title}; {REPORT} lists every error.", *_lines(result.failures, "", SHOWN)]))
    write_json(METRICS / "data.json", result.counts)
    dataset.save(DATASET)


def _lines(sections: dict[str, list[str]], prefix: str, most: int | None = None) -> list[str]:
    lines = []
    for heading, items in sections.items():
        shown = items[:most]
        lines += [f"{prefix}{heading}", *(f"  {item}" for item in shown)]
        lines += [f"  ... and {len(items) - len(shown)} more"] * (len(items) > len(shown))
    return [printable(line) for line in lines]


if __name__ == "__main__":
    run(main)
