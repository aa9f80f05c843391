"""`popout serve` with the real TorchServe, on loopback."""

import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from urllib3 import encode_multipart_formdata

import popout
from popout.config import ClosedSetConfig
from popout.io.classes import write_classes
from popout.io.limits import MAX_REQUEST_BYTES
from popout.io.manifest import BUNDLED, ORIGIN_FILE, Manifest
from popout.serving.launcher import serving
from popout.serving.run_folder import run_folder, shortened
from popout.structures.boxes import iou
from popout.structures.result import png_bytes
from serving.load import during, send_all
from serving.local import COMMAND, local_server
from serving.traffic import bad_cases, good_cases, tiled_search

NAMED = {"image": "image", "model": Manifest.read(BUNDLED).fingerprint[:12]}
ADMIN_KEY, ORIGIN = "the-key-for-concepts", "https://app.example.com"
FULL_LOGS = [name for old in ("", ".1", ".2", ".3") for name in (f"requests.log{old}", f"ts_log{old}.log")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / ("a long, odd é name " * 6)


@pytest.fixture(scope="module")
def good(folder, model, park, cat):
    cat.save(folder / "concepts" / "my cat.concept")
    park.save(folder / "park.jpg")
    return good_cases(model, [folder / "park.jpg"], folder / "concepts")


@pytest.fixture(scope="module")
def server(folder, good):
    """The last tests swap its model."""
    options = ("--device", "cpu", "--workers", 2, "--batch", 2, "--queue", 6, "--cors-origin", f"{ORIGIN}/")
    variables = {"POPOUT_ADMIN_KEY": ADMIN_KEY, "CUDA_VISIBLE_DEVICES": "MIG-8f6e1c1a-1111-2222-3333-444455556666"}
    with run_folder(folder):  # The logs below are those of an earlier server.
        pass
    for name in FULL_LOGS:
        (folder / "logs" / name).write_bytes(bytes(6_000_000))
    with local_server(folder, "--concepts", folder / "concepts", *options, environment=variables) as server:
        shutil.rmtree(folder / "concepts")  # workers that start later must not need it
        yield server


def metrics(server):
    families = text_string_to_metric_families(server.request("GET", "/metrics").text)
    return {(s.name, *s.labels.values()): s.value for processes in families for s in processes.samples}


def test_the_clients_results_equal_the_librarys(server, model, park, photos, cat):
    client, like = popout.Client(server.url, server.key), photos["chelsea"]
    expected = NAMED | model.find(park, cat, 0.3).to_dict()
    assert client.find(park, like, threshold=0.3) == client.find(park, concept="my cat", threshold=0.3) == expected
    cut_out = np.dstack([np.asarray(like), np.asarray(Image.radial_gradient("L").resize(like.size))])
    exemplars = [(park, (40, 40, 170, 190))], [cut_out]
    assert client.find(park, *exemplars) == NAMED | model.find(park, model.concept(*exemplars)).to_dict()
    assert client.discover(park, 3, 0, "nms") == NAMED | model.discover(park, 3, 0, "nms").to_dict()
    assert client.identify(park, like)["score"] == round(model.identify(park, cat), 4)
    assert np.abs(client.saliency(park, like) - model.find(park, cat).saliency).max() < 0.003
    assert np.abs(client.saliency(park) - model.discover(park).saliency).max() < 0.003
    cup = model.concept(exemplars[0], name="a cup")
    detected = client.detect(park, "my cat", like={"a cup": exemplars[0]})
    assert detected == NAMED | model.detect(park, [replace(cat, name="my cat"), cup]).to_dict()
    with pytest.raises(popout.InputError, match="no concept 'dog'"):
        client.find(park, concept="dog")
    with pytest.raises(popout.ServerError, match="key"):
        popout.Client(server.url, "wrong").discover(park)


@pytest.fixture
def users_files(park, tmp_path, request):
    """A folder with the park saved in many ways, images with no object, and files that must be refused."""
    rgb, grey, turned = np.asarray(park), np.asarray(park.convert("L")), park.transpose(Image.Transpose.ROTATE_90)
    (tags := Image.Exif())[0x0112] = 6
    turned.save(tmp_path / "park-phone.JPG", exif=tags)
    turned.convert("L").save(tmp_path / "park-turned.tif", exif=tags)
    (thermal := (29500 + 6 * grey.astype("u2")))[3, 3] = 65535
    Image.fromarray(thermal).save(tmp_path / "park-thermal.png")
    tifffile.imwrite(tmp_path / "park-10-bit.tif", rgb.astype("u2") * 4)
    tifffile.imwrite(tmp_path / "park-float.tif", rgb / np.float32(255), photometric="rgb", compression="lzw")
    tifffile.imwrite(tmp_path / "park-signed.tif", grey.astype("i2") * 8 - 1000)
    for mode, format in (("P", "PNG"), ("CMYK", "JPEG"), ("RGBA", "WEBP"), ("L", "BMP")):
        park.convert(mode).save(tmp_path / f"park-{format}.jpg", format)
    park.save(tmp_path / "park-drone.jpg", "MPO", save_all=True, append_images=[park.resize((8, 8))])
    for name, size in (("dot", (1, 1)), ("strip", (5000, 20)), ("flat", (300, 200))):
        Image.new("RGB", size, "teal").save(tmp_path / f"blank-{name}.png")
    Image.fromarray(np.dstack([rgb, 0 * grey])).save(tmp_path / "blank-hidden.png")
    shutil.copy(request.path.parents[1] / "io/gradient.heic", tmp_path / "other.heic")
    park.save(tmp_path / "bad-pages.tif", save_all=True, append_images=[park])
    Image.new("1", (16000, 16000)).save(tmp_path / "bad-huge.png")
    for name, content in (("empty", b""), ("text", b"text"), ("cut", png_bytes(park)[:5000])):
        (tmp_path / f"bad-{name}.png").write_bytes(content)
    return tmp_path


def test_users_files_give_the_same_right_result_in_python_the_command_and_http(server, model, cat, users_files):
    cat.save(users_files / "cat.concept")
    command = [*COMMAND, "find", users_files, "--concept", users_files / "cat.concept", "--json", "--device", "cpu"]
    done, client = subprocess.run(command, capture_output=True, text=True), popout.Client(server.url, server.key)
    printed = {line.pop("image"): line for line in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 1 and len(printed) == 16
    for file, line in printed.items():
        found = model.find(file, cat)
        assert line == found.to_dict() and client.find(file, concept="my cat") == NAMED | line, file
        if "park-" in file:
            assert iou(found.boxes.xyxy[:1], np.array([[300, 200, 480, 320]])).max(initial=0) > 0.4, file
        elif "blank-" in file:
            assert found.score < 0.5 and not line["boxes"] and not client.discover(file)["boxes"], file
    for file in users_files.glob("bad-*"):
        assert f"popout: {file} " in done.stderr
        with pytest.raises(popout.InputError, match=file.name):
            model.find(file, cat)
        with pytest.raises(popout.InputError, match=r"pages|megapixels|not an image|can't be read"):
            client.discover(file)


@pytest.mark.parametrize(
    ("endpoint", "fields", "reason"),
    [
        ("localise", [], "needs a concept"),
        ("localise", [("concept", "../é")], "no concept '../é'"),
        ("localise", [("exemplar_0", b"junk")], "exemplar_0 is empty or not an image"),
        ("localise", [("box_1", "1,2,3,4")], "box_1 has no exemplar_1"),
        ("identify", [("exemplar_16", b"")], "exemplar_0 to exemplar_15"),
        ("detect", [], "no classes of its own"),
        ("detect", [("exemplar_0", b"")], "needs label_0"),
        ("detect?concepts=a", [("concepts", "a")], "'a' is given twice"),
        ("proposals", [("treshold", "0.5")], "no field 'treshold'"),
        ("proposals?top=3", [("top", "3")], "given twice"),
        ("proposals", [("top", "many")], "top: Input should be a valid integer"),
        ("proposals", [("threshold", "nan")], "less than or equal to 1"),
        ("saliency", [("image", b"again")], "given twice"),
        ("saliency", [(str(i), "") for i in range(1000)], "more than 1000 values"),
        ("saliency", [("exemplar_0", png_bytes(Image.new("1", (9000, 9000))))], "64 megapixels"),
        ("saliency", [("exemplar_0", bytes(MAX_REQUEST_BYTES))], "64 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_get_a_json_reason(server, image, endpoint, fields, reason):
    reply = server.post(endpoint, [*image.items(), *fields])
    assert reply.status_code in (413, 422) and reason in reply.json()["message"]
    assert reply.headers["content-type"] == "application/json"


@given(st.integers(0, 330), st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_form_gets_a_json_reason(server, place, length, junk):
    body, kind = encode_multipart_formdata({"top": "3", "image": ("a.png", b"junk"), "threshold": "0"})
    damaged = body[:place] + junk + body[place + length :]
    reply = server.request("POST", "/predictions/proposals", data=damaged, headers={"Content-Type": kind})
    assert reply.status_code == 422 and reply.json()["message"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"[]", "must be an object"),
        (b'{"top": 1, "top": 2}', "given twice"),
        (b'{"image": "photo.jpg"}', "base64"),
        (b'{"\\ud800": 1}', "no field"),
        (b'{"image":' + b"[" * 10**5, "damaged"),
        (b'{"image":[' + b"{}," * 10**5, "more than 1000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_gets_a_json_reason(server, body, reason):
    reply = server.post("proposals", {}, data=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == 422 and reason in reply.json()["message"]


def test_concepts_change_only_with_their_own_key_and_reach_every_worker(server, park, cat, photos):
    admin, client = popout.Client(server.url, admin_key=ADMIN_KEY), popout.Client(server.url, server.key)
    name, crop = "é & 50%?", photos["chelsea"].resize((90, 60))
    for change in (lambda: client.add_concept(name, cat), lambda: client.remove_concept("my cat")):
        with pytest.raises(popout.ServerError, match="POPOUT_ADMIN_KEY"):
            change()
    for like, is_cat in ((photos["brick"], False), (cat, True)):
        admin.add_concept(name, like)
        with ThreadPoolExecutor(5) as pool:  # more than one worker takes at a time
            scores = {found["score"] for found in pool.map(lambda _: client.identify(crop, concept=name), range(5))}
        assert {score > 0.5 for score in scores} == {is_cat}
    assert client.concepts() == ["my cat", "other", "sought", name] and client.classes() == []
    admin.remove_concept(name)
    for refused in (
        lambda: client.find(park, concept=name),
        lambda: admin.remove_concept(name),
        lambda: admin.add_concept(".hidden", cat),
        lambda: admin.add_concept("junk", b"junk"),
    ):
        with pytest.raises(popout.InputError):
            refused()
    assert not list((server.folder / "concepts").iterdir()) and len(client.concepts()) == 3


def test_only_the_named_origin_may_read_responses_and_refusals(server):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, allowed in ((ORIGIN, ORIGIN), ("https://other.example.com", None)):
        preflight = server.request("OPTIONS", "/predictions/detect", "none", headers=asking | {"Origin": origin})
        refusal = server.post("detect", {}, key="wrong", headers={"Origin": origin})
        assert [reply.headers.get("Access-Control-Allow-Origin") for reply in (preflight, refusal)] == [allowed] * 2
    assert refusal.status_code == 401 and refusal.headers["WWW-Authenticate"] == "Bearer"


def test_the_server_keeps_to_its_openapi_description(server, request, tmp_path):
    """A valid request may still be refused, as when it names no concept, or its file is not an image."""
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--phases", "fuzzing"]
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance", "--max-examples", "8", "--seed", "0"]
    command += ["--header", f"Authorization: Bearer {ADMIN_KEY}", "--suppress-health-check", "all", "--mode", "all"]
    variables = {"SCHEMATHESIS_HOOKS": str(request.path.with_name("real_images.py")), "no_proxy": "127.0.0.1"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_large_request_holds_up_no_small_one_and_stops_when_its_client_leaves(server, good, image):
    """The search would take minutes."""

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    worker, fields = server.workers()[-1], tiled_search(image["image"], (4000, 3000), 16)
    idle, (body, kind) = worker.cpu_times().user, encode_multipart_formdata(fields)
    clients = [http.client.HTTPConnection(server.url.removeprefix("http://")) for _ in range(3)]
    for client in clients:  # as many as there are workers
        headers = {"Authorization": f"Bearer {server.key}", "Content-Type": kind}
        client.request("POST", "/predictions/localise", body, headers)
    wait_until(lambda: worker.cpu_times().user > idle + 0.5)
    assert good[0].send(server).right and metrics(server)["popout_requests_held",] == 3
    for client in reversed(clients):
        client.close()
    wait_until(lambda: metrics(server)["popout_refusals_total", "gone"] == 3)
    wait_until(lambda: not list((server.folder / "popout.run/cancelled").iterdir()))
    assert worker.is_running() and worker.nice() == min(19, server.workers()[0].nice() + 5)


def test_a_phones_photograph_passes(server):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (3024, 4032, 3), np.uint8))
    noise.save(photograph := io.BytesIO(), "JPEG", quality=95)
    assert Image.open(io.BytesIO(server.post("saliency", {"image": photograph.getvalue()}).content)).size == noise.size


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_printed_curl_line_works(server, park, tmp_path):
    park.save(tmp_path / "photo.jpg")
    printed = subprocess.check_output(server.curl, shell=True, cwd=tmp_path, env=os.environ | {"no_proxy": "127.0.0.1"})
    assert json.loads(printed)["width"] == 512


def test_mixed_requests_are_answered_and_counted(server, good):
    before, bad = metrics(server), bad_cases(good[0].fields["image"])
    assert all(outcome.right for outcome in send_all(server, [*bad, *good * 2, *bad], 8))
    change = {key: value - before.get(key, 0) for key, value in metrics(server).items()}
    assert change["popout_refusals_total", "image"] == 4 and change["popout_refusals_total", "key"] == 2
    assert change["popout_request_seconds_count", "localise", "200"] == 4
    assert change["popout_exemplar_sets_total", "cached"] >= 2  # each of the two workers encodes them once
    assert change["popout_corpus_distance_count",] == 10 and 0.2 < change["popout_corpus_distance_sum",] / 10 < 1


def test_overload_is_refused_and_passes(server, good):
    outcomes = send_all(server, good[:1] * 40, 40)
    assert {o.status for o in outcomes} == {200, 503} and all(o.right for o in outcomes if o.status == 200)
    with ThreadPoolExecutor(16) as pool:  # the client waits, and tries again
        images = [good[0].fields["image"]] * 16
        assert len(list(pool.map(lambda image: popout.Client(server.url, server.key).discover(image), images))) == 16


def test_only_inference_is_open_and_only_with_the_key(server):
    listening = [c.laddr.ip for p in server.processes() for c in p.net_connections() if c.status == "LISTEN"]
    assert len(listening) == 3 and all(address.endswith("127.0.0.1") for address in listening)  # ours, and gRPC's
    assert server.request("GET", "/metrics", "wrong").status_code == 401 and server.request("GET", "/ping", "no").ok
    assert {server.request(method, "/models").status_code for method in ("GET", "POST")} == {404}
    assert not any((server.folder / name).stat().st_mode & 0o077 for name in ("key_file.json", "popout.run"))
    assert json.loads((server.folder / "key_file.json").read_text())["inference"]["key"] == server.key


def test_management_needs_its_own_key_and_loads_no_url(server):
    def ask(key):
        with shortened(server.folder / "popout.run") as run, socket.socket(socket.AF_UNIX) as management:
            management.connect(str(run / "manage"))
            lines = f"POST /models?url={server.url}/a.mar HTTP/1.0\r\nAuthorization: Bearer {key}\r\n\r\n"
            management.sendall(lines.encode())
            return management.makefile().read()

    assert "Token Authorization failed" in ask(server.key)
    keys = json.loads((server.folder / "popout.run/key_file.json").read_text())
    assert "does not match any allowed URL" in ask(keys["management"]["key"])


def test_grpc_answers_only_to_torchserves_own_keys(server):
    keys = json.loads((server.folder / "popout.run/key_file.json").read_text())
    ports = [c.laddr.port for c in server.processes()[1].net_connections() if c.status == "LISTEN"]

    def outcomes(call, key):
        """On each of this server's two ports, of which one lacks the call."""
        for port in ports:
            with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
                headers = [("authorization", f"Bearer {key}")] * bool(key)
                ask = channel.unary_unary(f"/org.pytorch.serve.grpc.{call}")
                yield ask.future(b"", timeout=60, metadata=headers).code().name

    for kind, call in (("management", "ManagementAPIsService/ListModels"), ("inference", "InferenceAPIsService/Ping")):
        assert sorted(outcomes(f"{kind}.{call}", keys[kind]["key"])) == ["OK", "UNIMPLEMENTED"]
        for key in ("", server.key):
            assert sorted(outcomes(f"{kind}.{call}", key)) == ["PERMISSION_DENIED", "UNIMPLEMENTED"]


def test_a_taken_port_or_folder_is_refused(server, tmp_path):
    with pytest.raises(popout.InputError, match="--dir"), serving(BUNDLED, server.folder, 0):
        pass
    with pytest.raises(popout.InputError, match="--port"), serving(BUNDLED, tmp_path, int(server.url.split(":")[2])):
        pass


def test_a_killed_worker_costs_only_what_it_had_in_hand(server, good):
    outcomes = during(server, good, 8, server.workers()[0].kill)
    lost = [outcome.status for outcome in outcomes if not outcome.right]
    assert lost in ([], [503], [503, 503]) and all(outcome.right for outcome in send_all(server, good, 4))


def test_a_model_that_fails_leaves_the_old_one_serving(server, good, tmp_path):
    broken = shutil.copytree(BUNDLED, tmp_path / "model", ignore=shutil.ignore_patterns("*.json"))
    (broken / "corpus.faiss").write_bytes(b"junk")
    bundled = Manifest.read(BUNDLED)
    Manifest.seal(broken, "fast", bundled.encoder, bundled.config(BUNDLED))
    for source, reason in ((broken, "failed to load"), (tmp_path, "not a model"), ("paper", "can't answer detect")):
        done = server.swap(source)
        assert done.returncode == 2 and reason in done.stderr
    assert {(o.right, o.version) for o in send_all(server, good, 4)} == {(True, NAMED["model"])}


def test_a_swap_under_load_fails_no_request_and_leaves_nothing_behind(server, good, park, cat, tmp_path):
    trained, bundled = tmp_path / "model", Manifest.read(BUNDLED)
    shutil.copytree(BUNDLED, trained, ignore=shutil.ignore_patterns("manifest.json"))
    write_classes(trained, [cat], ClosedSetConfig(1, 1, head_share=0))
    Manifest.seal(trained, "fast", bundled.encoder, bundled.config(BUNDLED))
    (trained / ORIGIN_FILE).write_text("other/2")
    version, client = f"other/2+{Manifest.read(trained).fingerprint[:12]}", popout.Client(server.url, server.key)
    outcomes = during(server, good, 2, lambda: server.swap(tmp_path / "model").check_returncode())
    assert all(outcome.right for outcome in outcomes)
    assert (outcomes[0].version, outcomes[-1].version) == (NAMED["model"], version)
    assert client.classes() == ["cat"] and [box["label"] for box in client.detect(park)["boxes"]] == ["cat"]
    assert len([process for process in server.processes() if process.status() != "zombie"]) == 5
    assert [len(list((server.folder / "popout.run" / name).iterdir())) for name in ("store", "models")] == [2, 2]


def test_full_logs_are_rotated_and_the_oldest_dropped(server):
    sizes = {log.name: log.stat().st_size for log in (server.folder / "logs").iterdir()}
    assert sizes.keys() == {*FULL_LOGS, "java.log"} and max(sizes["requests.log"], sizes["ts_log.log"]) < 1_000_000


def test_no_key_or_image_reaches_a_log(server):
    keys = json.loads((server.folder / "popout.run/key_file.json").read_text())
    logs = b"".join(log.read_bytes() for log in (server.folder / "logs").iterdir())
    secrets = [server.key, ADMIN_KEY, "JFIF", "IHDR", "treshold", *(entry["key"] for entry in keys.values())]
    assert b"localise 200" in logs and not [secret for secret in secrets if secret.encode() in logs]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_on_the_gpu_agree_with_the_cpu(model, park, image, tmp_path):
    with local_server(tmp_path, "--device", "cuda") as server, ThreadPoolExecutor(32) as pool:
        assert any("nvidia" in part.path for part in server.processes()[-1].memory_maps())
        replies = list(pool.map(lambda top: server.post("proposals", image | {"top": top}), ["1", "none"] * 48))
    assert {reply.status_code for reply in replies[1::2]} == {422}
    found = np.array([reply.json()["boxes"][0]["xyxy"] for reply in replies[::2]])
    assert iou(found, model.discover(park).boxes.xyxy[:1]).min() > 0.8
