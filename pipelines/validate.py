"""The gate: every later stage reads the copy of the data set that only a pass here writes."""

import json

from pipelines.expectations import check
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, run, write_json
from popout.data.dataset import Dataset, IngestReport
from popout.errors import InputError
from popout.io.terminal import printable
from popout.structures.saving import write_atomically

REPORT = DATA / "gate.txt"
SHOWN = 5  # files under each heading


def _lines(sections: dict[str, list[str]], prefix: str, most: int | None = None) -> list[str]:
    lines = []
    for heading, items in sections.items():
        shown = items[:most]
        lines += [f"{prefix}{heading}", *(f"  {item}" for item in shown)]
        lines += [f"  ... and {len(items) - len(shown)} more"] * (len(items) > len(shown))
    return [printable(line) for line in lines]


def main(settings: Settings) -> None:
    dataset, intake = (
        Dataset.load(DATA / "ingested.json"),
        IngestReport(**json.loads((DATA / "intake.json").read_bytes())),
    )
    verdict = check(dataset, intake, settings.gate.max_fault_share)
    counts = [f"{name}: {count}" for name, count in verdict.counts.items()]
    title = f"The data set {dataset.name} {'failed' if verdict.failures else 'passed'} its gate"
    whole = [title, "", *counts, "", *_lines(verdict.failures, "FAILED: "), *_lines(verdict.remarks, ""), ""]
    write_atomically(REPORT, "\n".join(whole).encode())
    print(", ".join(counts), *_lines(verdict.remarks, "", SHOWN), sep="\n", flush=True)
    if verdict.failures:
        raise InputError("\n".join([f"{title}; {REPORT} lists every fault.", *_lines(verdict.failures, "", SHOWN)]))
    write_json(METRICS / "data.json", verdict.counts)
    dataset.save(DATASET)


if __name__ == "__main__":
    run(main)
