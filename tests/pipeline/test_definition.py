import re
from pathlib import Path

import pytest
import yaml

from pipelines import optional
from pipelines.settings import read_settings
from pipelines.workspace import changed_parameters
from popout import InputError
from tests.imports import ROOT, imported_files

STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]


@pytest.mark.parametrize("name", STAGES)
def test_each_stage_depends_on_the_code_that_it_imports(name):
    deps = {Path(dep.removesuffix(".py")) for dep in STAGES[name]["deps"]}
    started = re.match(r"\$\{run\}\.(\w+)", STAGES[name]["cmd"])[1]
    assert STAGES[name]["cmd"].endswith(name) and (started == "optional") == (name in optional.STAGES)
    imported = imported_files(f"pipelines.{name}") | imported_files(f"pipelines.{started}")
    imported -= {"src/popout/errors"}  # No output depends on an error's class.
    assert not [file for file in imported if deps.isdisjoint([Path(file), *Path(file).parents])]


@pytest.mark.parametrize(
    ("edited", "allowed"),
    [
        ("cli", set()),
        ("annotation", set()),
        ("serving", {"package"}),
        ("evaluation", {"baseline", "evaluate", "register"}),
        ("bundled", {"start", "search_index", "baseline", "evaluate"}),
    ],
)
def test_editing_other_code_trains_nothing_again(edited, allowed):
    deps = {f"src/popout/{edited}", "src/popout", "src"}
    assert {name for name, stage in STAGES.items() if deps & set(stage["deps"])} <= allowed


HEADS = {"encode", "crop", "compose", "mine", "train_association", "train_background"}


@pytest.mark.parametrize(
    ("changes", "needed"),
    [
        ({}, {"search_index", "index", "self_train", "train"}),
        ({"train_background": {"epochs": 10}}, {"search_index", "index", "self_train", "train"} | HEADS),
        (yaml.safe_load((ROOT / "pipelines/bundle.yaml").read_text()), {"index", "self_train"} | HEADS),
        ({"start": {"weights": "none"}}, {"search_index", "index", "self_train", "train"} | HEADS),
        ({"method": "paper", "start": {"weights": "none"}}, {"paper_index", "paper_train"}),
    ],
)
def test_the_parameters_choose_the_stages(changes, needed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(changed_parameters(changes))
    settings = read_settings()
    assert {name for name, (_, need) in optional.STAGES.items() if need.applies(settings)} == needed
    (tmp_path / "data/domains/dice").mkdir(parents=True)
    assert optional.STAGES["train_regions"][1].applies(settings) == (settings.method == "fast")


def test_no_label_trained_part_feeds_discovery():
    code = {f for stage in ("index", "self_train") for f in imported_files(f"pipelines.{stage}")}
    assert not [f for f in code if "top_down" in f or f.endswith("episodes")]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("jitters:", "jiters:", "crop.jiters"),
        ("val_share: 0.2", "val_share: 20", "ingest.val_share"),
        ("words: 64", "wrods: 64", "paper.wrods"),
        ("salient: 0.75", "salient: 7", "paper.*salient and overlap"),
        ("side: 32", "side: 2", "paper_train.short.*side must be"),
        ("box_steps: 9000", "box_steps: 0", "train_regions.schedule.*box_steps must be"),
        ("snapper_views: 400", "snapper_views: 4000", "more than ranker_views"),
        ("mask_rate:", "mask_rat:", "train_regions.schedule.mask_rat"),
        ("box_epochs: auto", "box_epochs: many", "train_background.box_epochs"),
        ("effort: 1", "effort: -1", "train.effort"),
        ("seed: 0", "seed: [", "YAML"),
    ],
)
def test_bad_parameters_are_named(old, new, reason, tmp_path):
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=reason):
        read_settings(tmp_path / "params.yaml")
