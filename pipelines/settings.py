"""The sections of params.yaml, typed and checked. That file explains each parameter."""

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
    model_validator,
)

from popout.config import PaperConfig
from popout.errors import InputError
from popout.io.labels.detection import FORMATS
from popout.training.he.schedule import Schedule
from popout.training.regions.schedule import RegionSchedule

Share = Annotated[float, Field(ge=0, le=1)]
Epochs = NonNegativeFloat | Literal["auto"]


class Section(BaseModel):
    """A section of params.yaml. It refuses unknown keys, so that a typo is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Sample(Section):
    """The size of the built-in data set."""

    images: Annotated[int, Field(ge=16)]


class Ingest(Section):
    """Where the data set is, and how it is split."""

    folder: Path
    corpus: Path
    format: Literal["auto", "none", *FORMATS]  # type: ignore[valid-type]
    name: str
    keep_splits: bool
    held_out: list[str]
    val_share: Annotated[float, Field(gt=0, lt=1)]

    @property
    def dataset_name(self) -> str:
        """The data set's name as the registry has it: lower-case words joined by hyphens."""
        name = self.folder.resolve().name if self.name == "auto" else self.name
        return re.sub(r"\W+", "-", name.lower()).strip("-") or "data"


class Validate(Section):
    """How many errors a data set may have."""

    max_fault_share: Share


class Start(Section):
    """The weights that training starts from."""

    weights: Literal["bundled", "none"]


class Crop(Section):
    """How objects are cropped for stage 1."""

    jitters: NonNegativeInt
    background_share: Share


class Compose(Section):
    """How many scenes are composed."""

    families: NonNegativeInt


class Index(Section):
    """How much of the corpus is kept."""

    prototypes: PositiveInt
    sample: PositiveInt


class SearchIndex(Section):
    """The corpus's index for `popout search`."""

    enabled: bool
    smallest: Annotated[int, Field(ge=8)]


class Mine(Section):
    """How many unnamed classes are mined, and how much they are trained on."""

    classes: NonNegativeInt
    share: Share


class Training(Section):
    """The length and learning rate of a training stage."""

    epochs: NonNegativeFloat
    learning_rate: PositiveFloat


class HeadTraining(Section):
    """The same for a stage that is left out while the bundled heads will do."""

    epochs: Epochs
    learning_rate: PositiveFloat


class TrainingWithBoxes(HeadTraining):
    """The same for stage 2, which trains the box head first."""

    box_epochs: Epochs


class Train(Section):
    """Whether the model learns the data set's classes as its own, and how."""

    enabled: bool
    model: Literal["fast", "accurate"]
    effort: NonNegativeFloat


class TrainRegions(Section):
    """Which further data sets the region heads learn from, and how."""

    domains: Path
    schedule: RegionSchedule


class PaperTrain(Section):
    """How He et al.'s networks are trained."""

    preset: Literal["short", "published"]
    comparisons: bool
    short: Schedule
    published: Schedule

    @property
    def schedule(self) -> Schedule:
        """The chosen preset."""
        return getattr(self, self.preset)


class Paper(Section):
    """The fields of `PaperConfig` that can change without indexing or training again."""

    neighbours: int
    sift_weight: float
    salient: float
    segment_scale: float
    words: int
    overlap: float
    windows: Literal["sliding", "proposals"]
    proposals: int

    @model_validator(mode="after")
    def _check(self) -> Paper:
        self.config()
        return self

    def config(self) -> PaperConfig:
        """Return the whole configuration, with defaults for the other fields."""
        return PaperConfig(**self.model_dump())


class Evaluate(Section):
    """How a model is measured."""

    exemplars: Annotated[int, Field(ge=1, le=16)]
    sets: PositiveInt
    max_images: PositiveInt
    benchmarks: Path
    synonyms: list[str]


class Settings(Section):
    """The whole of params.yaml."""

    method: Literal["fast", "paper"]
    seed: NonNegativeInt
    sample: Sample
    ingest: Ingest
    validation: Validate = Field(alias="validate")  # pydantic has a method of that name
    start: Start
    crop: Crop
    compose: Compose
    mine: Mine
    index: Index
    search_index: SearchIndex
    self_train: Training
    train_association: HeadTraining
    train_background: TrainingWithBoxes
    train_regions: TrainRegions
    train: Train
    paper_train: PaperTrain
    paper: Paper
    evaluate: Evaluate

    @property
    def trains_heads(self) -> bool:
        """Whether the heads that compare images with exemplars are trained, rather than taken as they are bundled."""
        epochs = {self.train_association.epochs, self.train_background.epochs, self.train_background.box_epochs}
        return self.method == "fast" and (self.start.weights == "none" or epochs != {"auto"})

    @property
    def trains_classes(self) -> bool:
        """Whether the model gets classes of its own."""
        return self.method == "fast" and self.train.enabled


def read_settings(path: Path = Path("params.yaml")) -> Settings:
    """Read the parameters, or raise an InputError that names each wrong one."""
    try:
        return Settings.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        raise InputError(f"{path}: {'; '.join(messages)}") from None
