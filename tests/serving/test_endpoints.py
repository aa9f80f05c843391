"""Request validation and the endpoints, without a server."""

import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from ts.context import Context, RequestProcessor

from popout.serving import endpoints as module
from popout.serving.capacity import HANDED_BACK, Capacity
from popout.serving.concepts import NamedConcepts
from popout.serving.cost import Meter
from popout.serving.endpoints import Endpoints, Task
from popout.serving.handler import Handler
from popout.serving.replies import COST, Refusal
from popout.serving.schemas import REQUESTS
from popout.serving.validation import OPTIONS, Job, validate
from popout.structures.result import png_bytes
from serving.traffic import tiled_search


def saved(format):
    Image.radial_gradient("L").resize((40, 30)).convert("RGB").save(file := io.BytesIO(), format)
    return file.getvalue()


FILES = [saved(format) for format in ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP")]
damaged = st.builds(
    lambda file, place, junk: file[:place] + junk + file[place + len(junk) :],
    st.sampled_from(FILES),
    st.integers(0, 200),
    st.binary(max_size=3),
)
texts = st.sampled_from([b"0.5", b"3", b"nan", b"1e999", b"9" * 5000, b"nms", b"cat", b"1,1,20,20", b"inf,0,1,2", b""])
values = st.none() | st.floats() | st.text(max_size=5) | st.lists(st.floats() | st.text(max_size=2), max_size=4)
names = st.sampled_from([*OPTIONS, "label_0", "concept", "exemplar_0", "exemplar_16", "box_0", "box_1", "unlike_0"])
forms = st.builds(
    lambda first, rest: rest | {"image": first},
    damaged,
    st.dictionaries(names | st.text(max_size=3), damaged | texts | values | st.binary(max_size=9), max_size=3),
)


@pytest.fixture(scope="module")
def endpoints(model, cat, tmp_path_factory):
    (named := NamedConcepts(tmp_path_factory.mktemp("concepts"))).put("cat", cat.to_bytes())
    return Endpoints(model, named)


@pytest.fixture
def passes(model, monkeypatch):
    """The number of images in each call of the encoder."""
    network, sizes = model._method._encoder._network, []
    monkeypatch.setattr(model._method._encoder, "_network", lambda pixels: sizes.append(len(pixels)) or network(pixels))
    return sizes


def respond(endpoints, *requests, **limits):
    """Validate and run one batch of (endpoint, form)."""
    forms = [(name, [(k, v.encode() if isinstance(v, str) else v) for k, v in form.items()]) for name, form in requests]
    return endpoints.respond([Task(validate(*form), Meter(**limits)) for form in forms])


@settings(max_examples=600)
@given(st.sampled_from(list(REQUESTS)), forms)
def test_validation_gives_a_job_that_reaches_a_worker_whole_or_says_why_not(endpoint, fields):
    try:
        job = validate(endpoint, list(fields.items()))
    except Refusal as refusal:
        assert refusal.status in (413, 422) and json.loads(refusal.reply().body)["message"]
    else:
        assert job.files["image"] == fields["image"] and repr(Job.unpack(job.pack())) == repr(job)


@pytest.mark.parametrize(
    "spell",
    [
        lambda file: base64.encodebytes(file).decode(),
        lambda file: base64.urlsafe_b64encode(file).decode().rstrip("="),
        lambda file: f"data:image/jpeg;base64,{base64.b64encode(file).decode()}",
    ],
)
def test_json_in_any_usual_base64_gives_the_same_job_as_a_form(spell):
    form = {"image": FILES[1], "exemplar_0": FILES[0], "box_0": b"1, 2, 30, 20", "label_0": b"1", "masks": b"True"}
    typed = {"image": spell(FILES[1]), "exemplar_0": spell(FILES[0]), "box_0": [1, 2, 30, 20], "label_0": "1"}
    job = validate("detect", [*typed.items(), ("masks", True), ("concepts", ["a", "b"]), ("unlike_0", None)])
    assert job == validate("detect", [*form.items(), ("concept", b"a"), ("concepts", b" b")])
    assert (job.named, job.sent, job.options) == (["a", "b"], {"1": {"exemplar_0": [1, 2, 30, 20]}}, {"masks": True})


@settings(max_examples=25)
@given(damaged, damaged, texts)
def test_what_passes_validation_is_answered_or_refused(endpoints, image, exemplar, box):
    boxed = {"box_0": box} if b"," in box else {}
    try:
        (reply,) = respond(endpoints, ("identify", {"image": image, "exemplar_0": exemplar} | boxed))
    except Refusal as refusal:
        reply = refusal.reply()
    assert reply.status in (200, 413, 422) and json.loads(reply.body)


def test_no_request_harms_its_batch_neighbours(endpoints, model, image, monkeypatch):
    good = [("localise", image | {"concept": b"cat"}), ("identify", image | {"concept": b"cat"}), ("proposals", image)]
    alone = [respond(endpoints, request)[0] for request in good]
    cut, outside = {"image": image["image"][:2000]}, image | {"exemplar_0": FILES[0], "box_0": b"0,0,99,9"}
    discover = model.discover_many
    monkeypatch.setattr(model, "discover_many", lambda scenes, top=10: discover(scenes, top // (top != 7)))  # a bug
    bad = [("proposals", cut), ("localise", outside), ("proposals", image | {"top": b"7"})]
    replies = respond(endpoints, *(request for pair in zip(bad, good, strict=True) for request in pair))
    assert [reply.status for reply in replies[::2]] == [422, 422, 500] and replies[1::2] == alone


def test_requests_that_ask_the_same_are_searched_in_one_call_unless_one_needs_many_tiles(
    endpoints, model, image, monkeypatch
):
    calls, find_many = [], model.find_many
    monkeypatch.setattr(model, "find_many", lambda scenes, cat: calls.append(len(scenes)) or find_many(scenes, cat))
    files = FILES[0], image["image"], png_bytes(Image.radial_gradient("L").resize((3000, 200)))
    small, park, panorama = (("localise", {"image": file, "concept": "cat"}) for file in files)
    monkeypatch.setattr(Meter, "estimate", lambda *_: None)
    together = respond(endpoints, small, park, limit=5)
    assert calls == [2] and [json.loads(reply.body)["width"] for reply in together] == [40, 512]
    handed, alone = respond(endpoints, panorama, park, limit=5)
    assert calls == [2, 2, 1, 1] and handed.status == HANDED_BACK and alone.body == together[1].body


def test_repeated_exemplars_are_encoded_once_and_few_are_kept(model, passes, monkeypatch):
    monkeypatch.setattr(module, "CACHED_EXEMPLARS", 2)
    endpoints = Endpoints(model, NamedConcepts(None))
    counts, known = [], len(model._method.top_down._supports)
    for exemplar in (0, 0, 1, 0, 2, 3, 0):
        respond(endpoints, ("identify", {"image": FILES[0], "exemplar_0": FILES[exemplar]}))
        counts.append(len(passes))
        passes.clear()
    assert counts == [2, 1, 2, 1, 2, 2, 2] and len(model._method.top_down._supports) <= known + 2


def test_many_large_exemplars_are_refused_from_their_headers(image):
    large = png_bytes(Image.new("1", (8000, 8000)))
    with pytest.raises(Refusal, match="in all"):
        validate("localise", [*image.items(), *((f"exemplar_{i}", large) for i in range(7))])


def test_a_costly_job_is_refused_or_handed_back_before_anything_is_decoded(endpoints, image, monkeypatch):
    request = "localise", tiled_search(image["image"], (2000, 1500), 24)
    monkeypatch.setattr(module, "read_image", pytest.fail)
    (refused,), (handed,) = respond(endpoints, request, budget=50), respond(endpoints, request, limit=5)
    assert refused.status == 413 and json.loads(refused.body)["reason"] == "cost"
    # Tiles of 240 pixels at steps of 210 cover the image 10 x 7 times, and the coarser levels add about 10.
    assert handed.status == HANDED_BACK and 70 <= int(handed.headers[COST]) <= 100


def test_tiles_that_only_the_search_finds_out_about_are_counted_too(endpoints, image, passes, monkeypatch):
    monkeypatch.setattr("popout.serving.cost._tiles", lambda *_: 0)
    (reply,) = respond(endpoints, ("localise", tiled_search(image["image"], (2000, 1500), 24)), budget=3)
    assert json.loads(reply.body)["reason"] == "cost" and sum(passes) <= 3


def test_a_search_stops_between_tiles_when_its_client_has_gone(endpoints, image, passes, tmp_path):
    class Leaving(Meter):
        def __call__(self, views):
            if sum(passes) > 3:
                (tmp_path / "gone").touch()
            super().__call__(views)

    fields = tiled_search(image["image"], (2000, 1500), 24) | {"box_0": b"0,0,24,24"}
    leaving = Task(validate("localise", list(fields.items())), Leaving(gone=tmp_path / "gone"))
    staying = Task(validate("identify", [*image.items(), ("concept", b"cat")]))
    assert [reply.status for reply in endpoints.respond([leaving, staying])] == [499, 200] and sum(passes) < 15


def test_detect_gives_the_librarys_boxes_and_masks(endpoints, model, park, cat, image):
    sent = {"concept": "cat", "exemplar_3": image["image"], "box_3": "40,40,170,190", "label_3": "cup", "masks": "1"}
    boxes = json.loads(respond(endpoints, ("detect", image | sent))[0].body)["boxes"]
    found = model.detect(park, [cat, model.concept([(park, (40, 40, 170, 190))], name="cup")])
    for box, mask in zip(boxes, found.masks, strict=True):
        drawn = Image.new("1", park.size)
        for polygon in box.pop("mask"):
            ImageDraw.Draw(drawn).polygon(polygon, 1)
        assert (np.asarray(drawn) & mask).sum() > 0.93 * (np.asarray(drawn) | mask).sum()
    assert boxes == found.to_dict()["boxes"] and {box["label"] for box in boxes} == {"cat", "cup"}


def test_a_worker_sees_each_change_to_the_concepts_and_keeps_the_others_encoded(model, cat, tmp_path):
    front, worker = NamedConcepts(tmp_path / "live", tmp_path / "stored"), NamedConcepts(tmp_path / "live")
    for name in "ab":
        front.put(name, cat.to_bytes())
    first, second = worker.get(["a", "b"])
    front.put("a", type(cat)(cat.like * 2).to_bytes())
    assert worker.get(["b"])[0] is second and (len(first.like), len(worker.get(["a"])[0].like)) == (1, 2)
    front.remove("a")
    for name in ("a", "../stored/b"):
        with pytest.raises(Refusal, match="no concept"):
            worker.get([name])
    assert NamedConcepts(tmp_path / "stored").names() == ["b"]


@pytest.mark.parametrize("cores", [1, 2, 6, 64])
def test_busy_workers_never_have_more_threads_than_cores(cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    capacity = Capacity.of("cpu")
    assert capacity.workers * capacity.threads == cores


def test_under_a_plain_torchserve_the_archives_name_is_the_endpoint(model, park, image, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # the handler sets it
    monkeypatch.setattr("gc.freeze", lambda: None)
    context, handler = Context("proposals", str(model.folder), None, 2, None, "0.12.0"), Handler()
    context.request_processor = [RequestProcessor({}), RequestProcessor({})]
    handler.initialize(context)
    found, refused = map(json.loads, handler.handle([image, image | {"top": bytearray(b"0")}], context))
    assert found["boxes"] == model.discover(park).to_dict()["boxes"] and refused["reason"] == "value"
    assert [context.get_response_status(i)[0] for i in range(2)] == [200, 422]


def test_no_endpoint_builds_the_full_array_of_masks(endpoints, image, monkeypatch):
    monkeypatch.setattr("popout.structures.masks.Masks.full", pytest.fail)
    named = image | {"concept": b"cat"}
    asked = [("localise", named), ("saliency", named), ("proposals", image | {"masks": "1"}), ("saliency", image)]
    assert [reply.status for reply in respond(endpoints, *asked)] == [200] * 4
