"""Measure the model by the papers' protocols, through its public verbs, and draw some answers."""

from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, output, run, write_json
from popout.model import load
from popout.training.dataset import Dataset
from popout.training.evaluation import draw_examples, evaluate
from popout.training.ingest import ingest_whole
from popout.training.protocol import Protocol
from popout.training.tables import write_tables


def main(settings: Settings) -> None:
    own, model, dataset = settings.evaluate, load(DATA / "model"), Dataset.load(DATASET)
    protocols = {
        split: Protocol.draw(dataset, split, own.exemplars, own.sets, own.max_images) for split in ("val", "test")
    }
    figures = {split: evaluate(model, protocol) for split, protocol in protocols.items() if protocol.images}
    for split, measured in figures.items():
        print(f"{split}:", ", ".join(f"{name} {value}" for name, value in measured.items()))
    with output("report") as out:
        draw_examples(model, protocols["val"], dataset.corpus(), out)  # MLflow compares only the top folder's files
        for folder in sorted(own.benchmarks.glob("*/")) if model.manifest.top_down else []:
            figures |= write_tables(
                model, dataset, ingest_whole(folder), own.synonyms, own.max_images, out / folder.name
            )
    write_json(METRICS / "model.json", figures)


if __name__ == "__main__":
    run(main)
