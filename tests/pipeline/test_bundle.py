import json

import pytest
import yaml

from pipelines.bundle import CREDITS, read_sources
from popout.io.manifest import BUNDLED
from tests.imports import ROOT

SOURCE = {"makers": "Zoë", "terms": "CC0", "repository": "zoe/dice"}


def test_each_visible_subfolder_is_credited(tmp_path):
    for name in ("dice", ".cache"):
        (tmp_path / name).mkdir()
    (tmp_path / "notes.txt").touch()
    (tmp_path / "dice/source.json").write_bytes(json.dumps(SOURCE, ensure_ascii=False).encode("utf-8-sig"))
    assert read_sources(tmp_path) == {"dice": SOURCE}


@pytest.mark.parametrize("content", [None, "{", "[]", '{"makers": "Zoe"}', json.dumps(SOURCE | {"terms": ""})])
def test_a_domain_without_credits_is_refused(tmp_path, content):
    with pytest.raises(SystemExit, match="has no data sets"):
        read_sources(tmp_path)
    (tmp_path / "dice").mkdir()
    if content:
        (tmp_path / "dice/source.json").write_text(content)
    with pytest.raises(SystemExit, match=r"dice.source\.json must be JSON that gives makers"):
        read_sources(tmp_path)


def test_the_bundled_model_names_its_domains_and_its_recipe():
    provenance = json.loads((BUNDLED / "provenance.json").read_bytes())
    recipe = yaml.safe_load((ROOT / "pipelines/bundle.yaml").read_bytes())["train_regions"]["schedule"]
    assert provenance["parameters"]["train_regions"]["schedule"] == recipe
    assert provenance["domains"] and all(source[name] for source in provenance["domains"].values() for name in CREDITS)
