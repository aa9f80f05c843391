"""`ModelConfig`: the numbers, other than its weights, that decide a model's predictions.

Every model stores all of them in its `config.json` and is always run with those, so the defaults here affect only
models that are trained later. A "cell" is one patch of the encoder's grid. A "side" is the square root of an area.
"""

import json
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

from popout.errors import InputError

WEIGHTS_FILE = "model.safetensors"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class PretrainedWeights:
    """A repository on huggingface.co, and the SHA-256 of its weights."""

    repository: str
    sha256: str

    @property
    def relative_path(self) -> Path:
        """Where the weights lie inside the folder that POPOUT_WEIGHTS names."""
        return Path(self.repository.rpartition("/")[2], WEIGHTS_FILE)


DINOV2 = PretrainedWeights(
    "timm/vit_small_patch14_reg4_dinov2.lvd142m", "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
)
DINO = PretrainedWeights(
    "timm/vit_small_patch16_224.dino", "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a"
)
RESNET = PretrainedWeights("timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612")
SAM = PretrainedWeights(
    "facebook/sam2.1-hiera-tiny", "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
)


@dataclass(frozen=True)
class EncoderConfig:
    """The frozen vision transformer, and how images are fitted to its grid. The defaults describe a ViT-S."""

    depth: int = 12  # Transformer blocks.
    heads: int = 6  # Attention heads in each block.
    width: int = 384  # Channels of a token.
    pixel_mean: tuple[float, ...] = IMAGENET_MEAN  # Of RGB values from 0 to 1, as the encoder was trained.
    pixel_std: tuple[float, ...] = IMAGENET_STD
    # The block, from 0, that gives the intermediate features. They keep more shape and texture than the last block's.
    intermediate_block: int = 9
    # The (block, head) of two heads that attend along one instance rather than to its class: a local one, then a
    # wider one. Their attention gives the affinity that separates touching objects.
    affinity_heads: tuple[tuple[int, int], ...] = ((8, 3), (11, 2))
    scene_patches: int = 588  # Patches in one view of an image: 28 x 21 for a 4:3 photograph.
    crop_patches: int = 81  # Patches in the crop of one object.
    crop_border: int = 2  # Cells of grey around a crop, which make its features more like those in a scene.
    max_aspect: float = 9  # A longer view is squeezed, so that its grid always has a few rows and columns.
    blank_range: int = 2  # A view whose pixels differ by at most this many grey levels is blank, and scores 0.


@dataclass(frozen=True)
class AssociationConfig:
    """The head that compares a crop with the exemplars."""

    parts: int = 8  # Part vectors that describe each exemplar.
    max_base_classes: int = 100  # Slots for the classes that training showed.
    # A logit against every base class for a lone exemplar, since one hand looks like a poor crop of a person.
    one_shot_penalty: float = 1.5
    intermediate_share: float = 0.27  # Weight of the intermediate features in a plain cosine similarity.


@dataclass(frozen=True)
class BoxHeadConfig:
    """The class-agnostic head with which each cell predicts the box of its object."""

    width: int = 96  # Channels of a cell's hidden state.
    heads: int = 3  # Attention heads.
    rounds: int = 3  # Times that each box is refined.
    start_size: float = 8.0  # Side of each cell's first box, in cells.


@dataclass(frozen=True)
class DetectorConfig:
    """The dense head that compares every cell of a view with a concept."""

    width: int = 48  # Channels of a cell's hidden state.
    centring_share: float = 0.6  # Share of the view's mean patch that is subtracted before a cosine, to raise contrast.
    max_cosine_floor: float = 0.45  # Largest background cosine that is discounted. A concept may fill the whole view.
    negative_weight: float = 40  # Logits lost for each unit of cosine by which the counter-examples fit better.
    negative_slack: float = 0.02  # Lead of the counter-examples, as a cosine, that is put down to noise in one cell.


@dataclass(frozen=True)
class RankerConfig:
    """The networks that propose, refine and rank regions. They see only similarities, and so suit any encoder."""

    centring_share: float = 0.6  # Share of the view's mean feature that is subtracted before a cosine.
    match_sharpness: float = 20  # Inverse temperature with which a cell chooses among the points of the exemplars.
    shrinkage: float = 0.3  # Shrinkage of a view's covariance, in a linear discriminant.
    proposer_width: int = 64  # Channels of a cell's hidden state.
    dilations: tuple[int, ...] = (1, 2, 4, 1)  # Of the proposer's convolutions.
    min_presence: float = 0.002  # A view is passed over if the detector gives no concept this probability.
    min_proposal_score: float = 0.03  # A cell that scores less proposes nothing, unless it is the view's best.
    max_proposals: int = 160  # Proposals from one view.
    proposal_iou: float = 0.6  # IoU above which one proposal suppresses another.
    refiner_width: int = 32  # Channels of the box refiner's first layers.
    rounds: int = 2  # Times that the box refiner moves each box.
    context: float = 1.6  # Side of the window that the box refiner sees, as a multiple of the box's.
    ridge: float = 0.1  # Regularisation of the classifier that is fitted to the exemplars of competing concepts.
    ranker_width: int = 128  # Channels of the ranker's hidden layers.


@dataclass(frozen=True)
class SearchConfig:
    """How `find` and `detect` turn ranked regions into a result."""

    nms_iou: float = 0.4  # IoU above which two boxes are one object.
    min_score: float = 0.005  # Regions that score less are dropped, whatever the threshold.
    detector_share: float = 0.5  # Weight of the detector in the score of a box of one of its base classes.
    seam_cells: float = 0.5  # A box this near to a seam between tiles is a fragment,
    fragment_share: float = 0.7  # if this share of it lies in a larger box with at least half its score.
    same_scale_ratio: float = 1.25  # The detector uses exemplars' sizes only if their images' sides are this near.
    similar_scale_ratio: float = 1.6  # The proposer uses them, as shares of the image, up to this ratio.
    margin_exemplars: int = 4  # Boxed exemplars of a concept that are searched for, to learn the user's margin.
    margin_iou: float = 0.25  # A region that overlaps such an exemplar by more than this has found it.
    margin_noise: float = 0.05  # The least error of one exemplar's margin, as a share of its box's side.
    mask_share: float = 0.0  # Weight of the instance masks in the saliency map. The detector's map has the rest.
    min_painted_score: float = 0.1  # Masks that score less are left out of that map.
    describe_min_cells: float = 2  # `describe` zooms in on a box that covers fewer cells than this.
    describe_zoom: int = 3  # Factor of each step of that zoom.


@dataclass(frozen=True)
class TilingConfig:
    """How views are planned: when and how a search zooms in, tile by tile."""

    small_share: float = 0.085  # An object whose side is under this share of its image's needs tiles.
    size_margin: float = 0.5  # The zoom suits objects this many standard deviations smaller than the exemplars.
    object_cells: float = 2.4  # Cells across an object in a tile.
    tile_cells: int = 24  # Cells across a tile.
    overlap_cells: int = 3  # Cells that neighbouring tiles share.
    min_cell_pixels: float = 5  # Pixels across a cell at the greatest zoom. More zoom would show only blur.
    level_ratio: float = 3  # Factor between the zooms of a pyramid's levels.
    max_aspect: float = 2.5  # A longer image is also searched in overlapping frames,
    frame_aspect: float = 1.6  # which have this aspect ratio,
    min_frame_pixels: int = 336  # unless that would make them shorter than this.
    tiny_share: float = 0.065  # With bare crops, instances found under this share of the image's side call for tiles.
    crowd_instances: float = 14  # So do more than this many instances,
    crowd_min_score: float = 0.1  # even at this low a score, because from afar a crowd looks like a texture.
    likely_share: float = 0.6  # The cells that score this share of the best one give those instances' size.
    hint_score: float = 0.05  # The finest tiles are searched only where a coarser view's proposal scores this,
    hint_share: float = 0.2  # or this share of the best such proposal's score,
    max_hint_cells: float = 4  # and has a side of fewer cells than this. A larger object needs no closer look.
    min_hint_cells: float = 0.5  # If objects have a side of fewer cells than this there, all the tiles are searched.
    hint_margin: float = 2  # Cells of a tile that are kept around those proposals. The rest may be cut off.
    min_ranked_tiles: int = 100  # In a level of this many tiles, a search that follows such hints may stop early.
    patience: float = 1 / 9  # Share of the level's tiles that must be empty in a row to stop the search.
    hit_score: float = 0.25  # A tile that scores less is empty.


@dataclass(frozen=True)
class EdgeConfig:
    """How a grid of probabilities becomes a saliency map that follows the image's edges."""

    cell_pixels: int = 5  # Working pixels across a cell.
    neighbour_distances: tuple[int, ...] = (1, 3, 6)  # Working pixels to the neighbours that a pixel averages.
    rounds: int = 4  # Times that it averages them.
    sharpness: float = 1.6  # Exponent on the odds, which undoes the blur of averaging.
    min_peak: float = 0.05  # A map that stays below this has no outline to follow, and is only resized.
    colour_steps: tuple[int, ...] = (24, 10, 10)  # Widths of a colour histogram's bins, in levels of Y, Cb and Cr.
    colour_bins: int = 128  # Bins that are kept. The rarest colours share one.
    block_cells: int = 3  # Cells across a block of the image that has its own colour histogram.
    colour_weight: float = 0.5  # Exponent on the likelihood ratio of a pixel's colour.


@dataclass(frozen=True)
class SegmenterConfig:
    """How SAM 2.1 tiny turns boxes into masks. A view is a window of the image, resized for SAM's encoder."""

    enabled: bool = False  # Whether the model uses it, as `accurate` does. It then needs SAM's weights.
    view_pixels: int = 512  # Side of a view. SAM was trained at 1,024, which takes six times as long.
    object_pixels: float = 20  # Least side of an object in its view, where the zoom allows.
    max_zoom: float = 4  # Largest magnification of a view. More would show only blur.
    max_stretch: float = 2  # Largest factor by which a view's shape is changed. A longer window is padded.
    margin: float = 0.3  # A mask may reach beyond its prompt by this share of the prompt's width and height.
    context_tokens: int = 7  # Tokens on each side of a prompt that the decoder reads. More are slower.
    max_exemplars: int = 4  # Exemplars of a concept that are segmented, to learn the margin that the user leaves.
    min_snapped_score: float = 0.2  # Detections that score less keep their boxes and scores.
    snapper_width: int = 32  # Hidden channels of the network that snaps the others to their masks.
    min_part_share: float = 0.1  # A mask loses the parts that are smaller than this share of its largest.


@dataclass(frozen=True)
class MaskHeadConfig:
    """The class-agnostic head that turns a box into a mask where there is no segmenter."""

    widths: tuple[int, ...] = (16, 32, 48, 64)  # Channels at a half, a quarter, an eighth and a sixteenth of `samples`.
    samples: int = 64  # Pixels along each side of the window that is sampled around a box, and of its mask.
    margin: float = 0.125  # That window reaches beyond the box by this share of its width and height.
    surroundings: float = 1.6  # Side of the area that a box's inside is contrasted with, as a multiple of the box's.
    sharpness: float = 6  # Inverse temperature that turns the cosine of two cells into their similarity.
    min_cells: float = 1  # A box whose side is fewer cells than this in every encoded view gets a zoomed view,
    zoomed_cells: float = 2  # in which it has at least this many,
    min_cell_pixels: float = 4  # unless a cell would then be fewer pixels across than this.


@dataclass(frozen=True)
class DiscoveryConfig:
    """How `discover` makes saliency and boxes."""

    head_width: int = 96  # Hidden channels of the saliency head.
    projection_width: int = 128  # Principal components in which the corpus keeps its patches.
    similar_images: int = 20  # Corpus images that vote on each patch.
    max_copies: int = 4  # Up to this many corpus images are passed over as copies of the query,
    same_image_cosine: float = 0.85  # if their embeddings are at least this near to its own.
    vote_sharpness: float = 20  # Inverse temperature with which a patch attends to their prototypes.
    vote_share: float = 0.35  # Weight of the vote in the saliency. The head has the rest.
    spread_share: float = 0.5  # Share of a cell's saliency that comes from the cells with an affinity to it.
    salient_threshold: float = 0.47  # Saliency above which a cell belongs to an object.
    upsampling: int = 4  # Boxes are traced and scored on a map this much finer than the grid.
    max_cut_cost: float = 0.14  # A region is split in two if its normalised cut costs less than this,
    min_cut_cells: int = 8  # and it has at least this many cells.
    max_group_score: float = 0.4  # Ceiling on the boxes of hierarchical grouping, which rank below any likely box.
    max_window_score: float = 0.02  # Ceiling on the sliding windows, which only fill a long list.
    window_sides: tuple[float, ...] = (1, 0.75, 0.55, 0.4, 0.3, 0.2, 0.13, 0.09)  # As shares of the image's sides.
    window_size_bias: float = 0.75  # r in Siva et al.'s Eq 12.
    window_margin: int = 2  # The margin of Eq 12, in pixels of the finer map.
    nms_iou: float = 0.5  # IoU above which one box suppresses another.
    mask_share: float = 0.0  # Weight of the likely objects' instance masks in the saliency map.
    painted_objects: int = 10  # The most objects whose masks count there,
    min_painted_score: float = 0.4  # and their least score.


@dataclass(frozen=True)
class BackgroundConfig:
    """The background model that `discover` uses for the frames of a fixed camera."""

    frames: int = 9  # Frames that are kept of each scene.
    min_frames: int = 6  # Frames that the corpus must have of a scene.
    max_scenes: int = 100  # Only the most frequent scenes are kept.
    min_embedding_cosine: float = 0.6  # Images that are less alike than this are never compared patch by patch.
    same_scene_cosine: float = 0.95  # Two frames show one scene if their median patch has a match this near,
    same_layout_cosine: float = 0.7  # or this near, if their colours also lie in the same places.
    same_colour_distance: float = 0.06  # Distance between cells' colours under which they are the same.
    scenes_tried: int = 3  # Nearest scenes that an image is compared with.
    noise_range: tuple[float, ...] = (0.06, 0.2)  # Bounds on the patch distance that counts as a scene's own noise.
    spread_share: float = 0.4  # Rarity is spread less than saliency, or a small object would fade into its background.


@dataclass(frozen=True)
class PaperConfig:
    """The `paper` method. Distances in pixels are on a small working copy of the image."""

    neighbours: int = 4  # m in Siva et al.'s Eq 6.
    sift_weight: float = 0.4  # Weight of a patch's SIFT descriptor against its colours.
    salient: float = 0.75  # T in Eq 9, as a share of the map's peak.
    segment_scale: float = 40  # Felzenszwalb's k.
    words: int = 64  # Size of the SIFT vocabulary.
    overlap: float = 0.6  # IoU above which one box suppresses another, for both papers.
    windows: Literal["sliding", "proposals"] = "sliding"  # What `find` asks He et al.'s network about.
    proposals: int = 300  # Proposals that take the sliding windows' place.
    working_side: int = 160  # Longer side of the working copy.
    similar_images: int = 20  # Corpus images that a patch is compared with.
    max_copies: int = 4  # Up to this many corpus images are passed over as copies of the query,
    same_image_distance: float = 0.01  # if the squared distance between their signatures is at most this.
    scales: tuple[float, ...] = (1, 0.8, 0.5, 0.3)  # Scales at which saliency is computed.
    stride: int = 4  # Pixels between the image's patches. The paper takes them all, and searches approximately.
    corpus_stride: int = 10  # Pixels between the patches of a similar image.
    spatial_bias: float = 3  # c in Eq 7.
    context_neighbours: int = 64  # Salient places that weigh a patch in Eq 9.
    context_sigma: float = 0.2  # Their reach, as a squared share of the image's sides.
    segment_blur: float = 0.8  # Felzenszwalb's sigma.
    min_segment: int = 20  # Pixels in the smallest segment.
    size_biases: tuple[float, ...] = (0.5, 0.75)  # The values of r in Eq 12, which take turns to choose a box.
    margin: int = 3  # The margin of Eq 12 in pixels. It equals the paper's 10 on a VOC image.
    box_steps: int = 20  # Steps along each side of the image at which a proposal may start or end.
    max_box_aspect: float = 5  # Longer proposals are left out.
    window_scales: tuple[float, ...] = (1, 1.3, 1.6, 2, 2.4, 2.8, 3.2, 3.6, 4)  # The shorter side over a window's.
    window_overlap: float = 0.5  # Least share of a sliding window that its neighbour covers.
    max_aspect: float = 9  # On a longer image the windows stretch, so that their number stays bounded.

    def __post_init__(self) -> None:
        if min(self.neighbours, self.words, self.segment_scale, self.proposals) < 1:
            raise InputError("neighbours, words, segment_scale and proposals must be 1 or more")
        if not (0 <= self.salient < 1 and 0 < self.overlap < 1 and self.sift_weight >= 0):
            raise InputError("salient and overlap must lie between 0 and 1, and sift_weight can't be negative")


@dataclass(frozen=True)
class ClosedSetConfig:
    """How a model from `popout train` finds its own classes. It is stored with them, and not in `ModelConfig`."""

    cell_share: float  # Side of a cell at the greatest zoom, as a share of the image's side.
    max_image_side: float  # Side of the largest training image, in pixels.
    head_share: float = 1  # Weight of the trained head in a box's score. The search from exemplars has the rest.
    logit_shift: float = 0  # Added to each score's logit, so that 0.5 is a good threshold.
    min_cell_pixels: float = 6.5  # Pixels across a cell, however small the objects are.
    min_zoom: float = 1.25  # Tiles that would magnify the whole view by less than this are left out.
    level_ratio: float = 3.5  # Factor between the zooms of a pyramid's levels.
    overlap_cells: int = 4  # Cells that neighbouring tiles share.
    iou_share: float = 0.35  # Weight of the refiner's predicted IoU in the head's score, which is a geometric mean.
    seam_cells: float = 0.3  # A box this near to a seam between tiles is cut by it,
    cut_weight: float = 0.7  # and keeps this share of its score.
    same_box_iou: float = 0.5  # IoU from which the head and the exemplars have found the same object.


@dataclass(frozen=True)
class ModelConfig:
    """A model's configuration. The `paper` method reads only the last section, and `fast` all the others."""

    encoder: EncoderConfig = EncoderConfig()
    association: AssociationConfig = AssociationConfig()
    box_head: BoxHeadConfig = BoxHeadConfig()
    detector: DetectorConfig = DetectorConfig()
    ranker: RankerConfig = RankerConfig()
    search: SearchConfig = SearchConfig()
    tiling: TilingConfig = TilingConfig()
    edges: EdgeConfig = EdgeConfig()
    mask_head: MaskHeadConfig = MaskHeadConfig()
    segmenter: SegmenterConfig = SegmenterConfig()
    discovery: DiscoveryConfig = DiscoveryConfig()
    background: BackgroundConfig = BackgroundConfig()
    paper: PaperConfig = PaperConfig()

    def to_json(self) -> bytes:
        """Return the content of a `config.json`."""
        return json.dumps(asdict(self), indent=2).encode() + b"\n"

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> ModelConfig:
        """Rebuild a stored configuration. A missing field raises a KeyError, and never takes today's default."""
        return _rebuilt(cls, stored)


def _rebuilt(kind: Any, value: Any) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{field.name: _rebuilt(field.type, value[field.name]) for field in fields(kind)})
    return tuple(_rebuilt(None, item) for item in value) if isinstance(value, list) else value
