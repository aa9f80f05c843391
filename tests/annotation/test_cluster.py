from unittest import mock

import pytest

from popout.annotation import cluster

WORKERS = ["tcp://10.0.0.1:5", "tcp://10.0.0.1:7", "tcp://10.0.0.1:9", "tcp://10.0.0.11:1"]


@pytest.mark.parametrize(
    ("device", "gpus", "expected"),
    [
        ("auto", 2, ["cuda:0", "cuda:1", "cuda:0", "cuda:0"]),
        ("auto", 1, ["auto"] * 4),
        ("cuda:1", 2, ["cuda:1"] * 4),
        ("cpu", 2, ["cpu"] * 4),
    ],
)
def test_each_machines_workers_take_its_gpus_in_turn(device, gpus, expected, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr("distributed.get_client", lambda: mock.Mock(nthreads=lambda: dict.fromkeys(WORKERS[::-1], 1)))
    monkeypatch.setattr("distributed.get_worker", mock.Mock(side_effect=[mock.Mock(address=one) for one in WORKERS]))
    assert [cluster.worker_device(device) for _ in WORKERS] == expected
