import os
from types import SimpleNamespace

import faiss

from popout.store import image_index


def test_on_macos_faiss_runs_on_one_thread_beside_torchs_openmp(monkeypatch):
    threads = []
    monkeypatch.setattr(image_index, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(faiss, "omp_set_num_threads", threads.append)
    assert image_index.import_faiss() is faiss
    assert threads == [1] and os.environ["KMP_DUPLICATE_LIB_OK"] == "TRUE"
