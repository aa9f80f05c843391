"""`make demo`: build a model on the sample, serve and query it, then draw the bundled model's answers."""

from pathlib import Path

import requests

from examples.gallery import draw_gallery
from pipelines.workspace import reproduce
from popout.images import read_image
from popout.result import png_bytes
from popout.serving.launcher import Server, serving
from popout.training.dataset import Dataset

WORKSPACE, OUT = Path("data/demo"), Path("out/demo")


def query_every_endpoint(server: Server) -> None:
    dataset = Dataset.load(WORKSPACE / "data/dataset.json")
    scene = dataset.labelled("val")[0]
    wanted = (scene.instances or [])[0]
    source, box = next(
        (r, i.xyxy) for r in dataset.labelled("train") for i in r.instances or [] if i.label == wanted.label
    )
    image = {"image": (WORKSPACE / scene.path).read_bytes()}
    concept = {"exemplar_0": (WORKSPACE / source.path).read_bytes(), "box_0": ",".join(map(str, box)).encode()}
    crop = png_bytes(read_image(WORKSPACE / scene.path).rgb.crop(wanted.xyxy))
    forms = {
        "localise": image | concept,
        "saliency": image | concept,
        "identify": {"image": crop} | concept,
        "proposals": image,
    }
    print(f"Asking for a {wanted.label} in {WORKSPACE / scene.path}")
    with requests.Session() as session:
        session.trust_env = False  # no proxy for loopback
        session.headers["Authorization"] = f"Bearer {server.key}"
        for endpoint, form in forms.items():
            reply = session.post(f"{server.url}/predictions/{endpoint}", files=form, timeout=60)
            reply.raise_for_status()
            if endpoint == "saliency":
                (OUT / "served_saliency.png").write_bytes(reply.content)
            print(f"  {endpoint}: {OUT / 'served_saliency.png' if endpoint == 'saliency' else reply.text.strip()}")


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    print(f"== Running dvc repro on the built-in sample, in {WORKSPACE}", flush=True)
    reproduce(WORKSPACE, {"ingest": {"folder": "data/sample"}})
    print("\n== Serving the model that it built", flush=True)
    with serving(WORKSPACE / "data/archives", WORKSPACE / "server", port=0, packed=True) as server:
        query_every_endpoint(server)
    print("The server has stopped.\n\n== Drawing the bundled model's answers on real photographs", flush=True)
    draw_gallery(OUT)
    print(f"The pictures are in {OUT.resolve()}; gallery.jpg shows them together.")
    print("For the MLflow UI, run `make ui` and open http://127.0.0.1:5000")


if __name__ == "__main__":
    main()
