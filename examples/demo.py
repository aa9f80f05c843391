"""`make demo`: build a model on the sample, serve and query it, then draw the bundled model's answers."""

from pathlib import Path

from examples.gallery import draw_gallery
from pipelines.workspace import reproduce
from popout.data.dataset import Dataset
from popout.io.images import read_image
from popout.serving.client import Client
from popout.serving.launcher import Server, serving

WORKSPACE, OUT = Path("data/demo"), Path("out/demo")


def query_every_endpoint(server: Server) -> None:
    """Send one of the sample's validation images to each endpoint."""
    dataset = Dataset.load(WORKSPACE / "data/dataset.json")
    scene = dataset.labelled("val")[0]
    wanted = (scene.instances or [])[0]
    source, box = next(
        (r, i.xyxy) for r in dataset.labelled("train") for i in r.instances or [] if i.label == wanted.label
    )
    image, like = WORKSPACE / scene.path, [(WORKSPACE / source.path, box)]
    client = Client(server.url, server.key)
    print(f"Asking for a {wanted.label} in {image}")
    print("  localise:", client.find(image, like))
    print("  detect, its own classes:", client.detect(image))
    print("  identify:", client.identify(read_image(image).rgb.crop(wanted.xyxy), like))
    print("  proposals:", client.discover(image))
    read_image(client.saliency(image, like)).rgb.save(OUT / "served_saliency.png")
    print("  saliency:", OUT / "served_saliency.png")


def main() -> None:
    """Build, serve and query the sample's model, and then draw the gallery."""
    OUT.mkdir(parents=True, exist_ok=True)
    print(f"== Running dvc repro on the built-in sample, in {WORKSPACE}", flush=True)
    reproduce(WORKSPACE, {"ingest": {"folder": "data/sample"}, "train": {"model": "fast", "effort": 0.15}})
    print("\n== Serving the model that it built", flush=True)
    with serving(WORKSPACE / "data/archives", WORKSPACE / "server", port=0, packed=True) as server:
        query_every_endpoint(server)
    print("The server has stopped.\n\n== Drawing the bundled model's answers on real photographs", flush=True)
    draw_gallery(OUT)
    print(f"The pictures are in {OUT.resolve()}; gallery.jpg shows them together.")
    print("For the MLflow UI, run `make ui`")


if __name__ == "__main__":
    main()
