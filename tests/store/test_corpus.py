import io

import pytest
import torch

from popout.config import DiscoveryConfig
from popout.store.corpus import Corpus, CorpusEntry

CONFIG = DiscoveryConfig()


def corpus_of(embeddings):
    entries = [CorpusEntry(embedding, torch.ones(3, 16, dtype=torch.int8)) for embedding in embeddings]
    return Corpus.build(entries, len(entries) + 2)


def test_similar_images_are_the_nearest_but_never_the_image_itself(tmp_path):
    embeddings = torch.randn(6, 384, generator=torch.Generator().manual_seed(0))
    embeddings[4] += embeddings[1]
    corpus_of(embeddings).save(tmp_path)
    similar = Corpus.load(tmp_path, torch.device("cpu")).similar(embeddings[1], CONFIG).tolist()
    assert similar[0] == 4 and sorted(similar) == [0, 2, 3, 4, 5]


def test_many_images_that_are_all_alike_still_have_neighbours():
    embeddings = 1 + 0.1 * torch.randn(12, 384, generator=torch.Generator().manual_seed(0))
    similar = corpus_of(embeddings).similar(embeddings[7], CONFIG).tolist()
    assert 7 not in similar and len(similar) == 12 - CONFIG.max_copies


@pytest.mark.parametrize(("quality", "shrink"), [(40, 1), (80, 2)])
def test_an_image_saved_again_is_still_itself(model, photos, quality, shrink):
    def embedding(image):
        scene = model.encode(image)
        return scene.features(scene.whole).embedding

    images = [photos[name] for name in ("chelsea", "coffee", "astronaut", "rocket")]
    corpus = corpus_of(map(embedding, images))
    for number, image in enumerate(images):
        image.reduce(shrink).save(again := io.BytesIO(), "JPEG", quality=quality)
        assert set(corpus.similar(embedding(again.getvalue()), CONFIG).tolist()) == {0, 1, 2, 3} - {number}
