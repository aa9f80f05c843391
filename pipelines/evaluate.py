"""Measure the model by the papers' protocols, through its public verbs, and draw some answers."""

from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, output, run, write_json
from popout.model import load
from popout.training.dataset import Dataset
from popout.training.evaluation import Protocol, draw_examples, evaluate


def main(settings: Settings) -> None:
    model, dataset = load(DATA / "model"), Dataset.load(DATASET)
    protocols = {split: Protocol.draw(dataset, split, **settings.evaluate.model_dump()) for split in ("val", "test")}
    figures = {split: evaluate(model, protocol) for split, protocol in protocols.items() if protocol.images}
    for split, measured in figures.items():
        print(f"{split}:", ", ".join(f"{name} {value}" for name, value in measured.items()))
    with output("pictures") as out:
        draw_examples(model, protocols["val"], dataset.corpus(), out)
    write_json(METRICS / "model.json", figures)


if __name__ == "__main__":
    run(main)
