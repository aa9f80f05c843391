"""params.yaml, typed and checked."""

import re
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from popout.config import PaperConfig
from popout.errors import InputError
from popout.io.labels.detection import FORMATS
from popout.training.he.schedule import Schedule

Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Sample(Section):
    images: Annotated[int, Field(ge=16)]


class Ingest(Section):
    folder: Path
    corpus: Path
    format: Literal["auto", "none", *FORMATS]  # type: ignore[valid-type]
    name: str
    keep_splits: bool
    held_out: list[str]
    val_share: Annotated[float, Field(gt=0, lt=1)]

    @property
    def dataset_name(self) -> str:
        name = self.folder.resolve().name if self.name == "auto" else self.name
        return re.sub(r"\W+", "-", name.lower()).strip("-") or "data"


class Validate(Section):
    max_fault_share: Share


class Start(Section):
    weights: Literal["bundled", "none"]


class Crop(Section):
    jitters: NonNegativeInt
    background_share: Share


class Compose(Section):
    families: NonNegativeInt


class Index(Section):
    prototypes: PositiveInt
    sample: PositiveInt


class Mine(Section):
    classes: NonNegativeInt
    share: Share


class Training(Section):
    epochs: NonNegativeFloat
    learning_rate: PositiveFloat


class TrainingWithBoxes(Training):
    box_epochs: NonNegativeFloat


class PaperTrain(Section):
    preset: Literal["short", "published"]
    comparisons: bool
    short: Schedule
    published: Schedule

    @property
    def schedule(self) -> Schedule:
        return getattr(self, self.preset)


class Evaluate(Section):
    exemplars: Annotated[int, Field(ge=1, le=16)]
    sets: PositiveInt
    max_images: PositiveInt
    benchmarks: Path
    synonyms: list[str]


class Settings(Section):
    method: Literal["fast", "paper"]
    seed: NonNegativeInt
    sample: Sample
    ingest: Ingest
    gate: Validate = Field(alias="validate")  # pydantic has a method of that name
    start: Start
    crop: Crop
    compose: Compose
    mine: Mine
    index: Index
    self_train: Training
    train_association: Training
    train_background: TrainingWithBoxes
    paper_train: PaperTrain
    paper: PaperConfig
    evaluate: Evaluate


def read_settings(path: Path = Path("params.yaml")) -> Settings:
    try:
        return Settings.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}") from None
