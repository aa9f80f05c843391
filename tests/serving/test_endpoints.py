"""Request validation and the endpoints, without a server."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from ts.context import Context, RequestProcessor

from popout.serving import endpoints as module
from popout.serving.capacity import Capacity
from popout.serving.endpoints import Endpoints
from popout.serving.handler import Handler
from popout.serving.replies import Refusal
from popout.serving.validation import OPTIONS, check_request
from popout.structures.result import png_bytes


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
names = st.sampled_from([*OPTIONS["proposals"], "concept", "exemplar_0", "exemplar_16", "box_0", "box_1", "unlike_0"])
forms = st.builds(
    lambda first, rest: rest | {"image": first},
    damaged,
    st.dictionaries(names | st.text(max_size=3), damaged | texts | st.binary(max_size=9), max_size=3),
)


@pytest.fixture(scope="module")
def endpoints(model, cat):
    return Endpoints(model, {"cat": cat})


@settings(max_examples=600)
@given(st.sampled_from(list(OPTIONS)), forms)
def test_validation_passes_a_form_or_says_why_not(endpoint, fields):
    try:
        assert check_request(endpoint, fields, ["cat"]).fields == fields
    except Refusal as refusal:
        assert refusal.status in (413, 422) and json.loads(refusal.reply().body)["message"]


@settings(max_examples=40)
@given(damaged, damaged, texts)
def test_what_passes_validation_is_answered_or_refused(endpoints, image, exemplar, box):
    boxed = {"box_0": box} if b"," in box else {}
    (reply,) = endpoints.respond([("identify", {"image": image, "exemplar_0": exemplar} | boxed)])
    assert reply.status in (200, 413, 422) and json.loads(reply.body)


def test_no_request_harms_its_batch_neighbours(endpoints, model, image, monkeypatch):
    good = [("localise", image | {"concept": b"cat"}), ("identify", image | {"concept": b"cat"}), ("proposals", image)]
    alone = [endpoints.respond([request])[0] for request in good]
    cut, outside = {"image": image["image"][:2000]}, image | {"exemplar_0": FILES[0], "box_0": b"0,0,99,9"}
    discover = model.discover
    monkeypatch.setattr(model, "discover", lambda scene, top=10: discover(scene, top // (top != 7)))  # a bug, at 7
    bad = [("proposals", cut), ("localise", outside), ("proposals", image | {"top": b"7"})]
    replies = endpoints.respond([request for pair in zip(bad, good, strict=True) for request in pair])
    assert [reply.status for reply in replies[::2]] == [422, 422, 500] and replies[1::2] == alone


def test_repeated_exemplars_are_encoded_once_and_few_are_kept(model, monkeypatch):
    monkeypatch.setattr(module, "CACHED_EXEMPLARS", 2)
    endpoints, network, passes = Endpoints(model, {}), model._method._encoder._network, []
    monkeypatch.setattr(model._method._encoder, "_network", lambda pixels: passes.append(1) or network(pixels))
    counts, known = [], len(model._method.top_down._supports)
    for exemplar in (0, 0, 1, 0, 2, 3, 0):
        endpoints.respond([("identify", {"image": FILES[0], "exemplar_0": FILES[exemplar]})])
        counts.append(len(passes))
        passes.clear()
    assert counts == [2, 1, 2, 1, 2, 2, 2] and len(model._method.top_down._supports) <= known + 2


def test_many_large_exemplars_are_refused_from_their_headers(image):
    large = png_bytes(Image.new("1", (8000, 8000)))
    with pytest.raises(Refusal, match="in all"):
        check_request("localise", image | {f"exemplar_{i}": large for i in range(7)}, [])


@pytest.mark.parametrize("cores", [1, 2, 6, 64])
def test_busy_workers_never_have_more_threads_than_cores(cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    capacity = Capacity.of("cpu")
    assert capacity.workers * capacity.threads == cores


def test_under_a_plain_torchserve_the_archives_name_is_the_endpoint(model, park, image, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # the handler sets it
    context, handler = Context("proposals", str(model.folder), None, 2, None, "0.12.0"), Handler()
    context.request_processor = [RequestProcessor({}), RequestProcessor({})]
    handler.initialize(context)
    found, refused = map(json.loads, handler.handle([image, image | {"top": bytearray(b"0")}], context))
    assert found["boxes"] == model.discover(park).to_dict()["boxes"] and refused["reason"] == "value"
    assert [context.get_response_status(i)[0] for i in range(2)] == [200, 422]


def test_no_endpoint_builds_the_full_array_of_masks(endpoints, image, monkeypatch):
    monkeypatch.setattr("popout.structures.masks.Masks.full", pytest.fail)
    named = image | {"concept": b"cat"}
    asked = [("localise", named), ("saliency", named), ("proposals", image), ("saliency", image)]
    assert [reply.status for reply in endpoints.respond(asked)] == [200] * 4
