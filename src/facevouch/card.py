"""A model directory's `card.json`: the model's architecture, input, thresholds and calibration."""

import json
from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import Field, JsonValue, PositiveFloat, TypeAdapter, ValidationError

from facevouch.base_config import BaseConfig, format_validation_error
from facevouch.errors import ModelError
from facevouch.files import write_atomically

CARD_FILE = "card.json"
WEIGHTS_FILE: Final = "model.safetensors"
ONNX_FILE: Final = "model.onnx"
NEIGHBOURHOODS_FILE: Final = "neighbourhoods.safetensors"  # a recogniser's cohort normalisation
TEMPLATE_MAPPING_FILE: Final = "template_mapping.safetensors"  # maps earlier recognisers' templates
MOTION_DIRECTORY = "motion"  # in a liveness model's directory, it replaces the shipped motion model

DEFAULT_LIVENESS = Path(__file__).parent / "weights" / "liveness"
DEFAULT_MOTION = Path(__file__).parent / "weights" / "motion"
DEFAULT_RECOGNITION = Path(__file__).parent / "weights" / "recognition"


ModelFile = Literal[
    "model.safetensors", "model.onnx", "neighbourhoods.safetensors", "template_mapping.safetensors"
]
Margin = Annotated[float, Field(ge=0.5, le=8)]
View = Margin | Literal["whole"]


class ClipSpec(BaseConfig):
    """How frames are sampled and cropped for the liveness model."""

    frames: int = Field(8, ge=1, le=64)
    size: int = Field(224, ge=16, le=1024)
    margin: Margin = 2.1  # the crop's side, as a multiple of the face's size: about brow to chin
    step_seconds: float | None = Field(None, gt=0)  # None spreads the frames over the whole video
    clips: int = Field(1, ge=1, le=16)  # clips of `step_seconds` spacing, spread over the video
    more_views: tuple[View, ...] = ()  # of each frame, after the crop: other margins, or the whole frame
    judged: int | None = Field(None, ge=1)  # how many of a clip's frames are scored; None: all
    sure_margin: float | None = Field(None, gt=0)  # the early-exit margin around each threshold, in logits
    crop_borders: bool = False  # whether letterbox bars are removed before any view is cropped

    @property
    def views(self) -> int:
        return 1 + len(self.more_views)


class FaceSpec(BaseConfig):
    """The recognition model's input: (B, 3, size, size) as `(pixel - mean) / std`, pixels in 0..255."""

    size: int = Field(112, ge=16, le=1024)
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: float = 127.5
    std: float = Field(127.5, gt=0)


class BaseWeights(BaseConfig):
    """Third-party weights that a model is built on and does not include."""

    repository: str
    file: str
    sha256: str


class Calibration(BaseConfig):
    """How the threshold was set."""

    criterion: str  # such as "apcer", "fmr" or "eer"
    target: float | None = None
    data: str
    genuine: int  # live samples, or mated pairs
    impostor: int  # attacks, or non-mated pairs


class SearchLaw(BaseConfig):
    """The threshold of a search among N people is `1 - scale * N ** -power`."""

    scale: float = Field(gt=0)
    power: float = Field(ge=0)


class MappingSpec(BaseConfig):
    """Earlier recognisers whose templates `TEMPLATE_MAPPING_FILE` maps into this one's embedding space."""

    models: tuple[str, ...]  # their tags
    # Subtracted from the scores of pairs with 0, 1 and 2 masked faces, so that the ordinary thresholds apply.
    # A penalty is negative where mapping lowers the non-mated scores.
    penalties: tuple[float, float, float]  # if one template is mapped
    pair_penalties: tuple[float, float, float]  # if both are


class _BaseCard(BaseConfig):
    format_version: Literal[1] = 1
    name: str
    architecture: dict[str, JsonValue] = Field({})
    threshold: float
    calibration: Calibration | None = None  # None: the threshold was never calibrated
    training_data: str = ""
    terms: str = ""
    hashes: dict[ModelFile, str] = Field({})  # SHA-256 of each file


class LivenessCard(_BaseCard):
    task: Literal["liveness"] = "liveness"
    input: ClipSpec = ClipSpec()
    base: BaseWeights | None = None
    # Each head's attack type and threshold, in logits and in the heads' order. The lowest score counts.
    families: dict[str, float] = Field({})
    close_up_threshold: float | None = None  # a face that fills the frame is a retry below this score
    # Multiplies a family's odds of live after a verified head rotation, which no planar artefact can make.
    # The appearance model misclassifies some medical masks as paper masks.
    rotation_odds_factors: dict[str, PositiveFloat] = Field({"paper_mask": 1.5})


class MotionCard(_BaseCard):
    """A model that distinguishes a live face's motion from an image's, on `liveness.alignment`'s output."""

    task: Literal["motion"] = "motion"
    input: ClipSpec = ClipSpec(size=64)
    flat_threshold: float = 0  # below this, the face is planar; up to `threshold`, it is inconclusive
    local_threshold: float | None = None  # replaces `threshold` if only one part of the face moves
    local_fraction: float = Field(0.35, gt=0, lt=1)  # of the face's pixels: the size of that part
    min_residual_score: float = 0.5  # with that part frozen; a lower score means that only it moves
    min_attack_travel: float = Field(0.3, ge=0)  # in face sizes; flat motion with less travel is a retry


class RecognitionCard(_BaseCard):
    task: Literal["recognition"] = "recognition"
    input: FaceSpec = FaceSpec()
    one_mask_threshold: float | None = None  # when one face of two is masked; None uses `threshold`
    masked_threshold: float | None = None  # when both faces are masked; None uses `threshold`
    search: SearchLaw | None = None  # None: it follows from `threshold`; see `recognition.scoring`
    masked_search: SearchLaw | None = None  # likewise, from `masked_threshold`
    mirror: bool = False  # whether each face is embedded together with its mirror image
    least_evidence: float | None = None  # for a model that estimates it; see `recognition.quality`
    accepts: tuple[str, ...] = ()  # the tags of other models whose templates lie in the same space
    template_mapping: MappingSpec | None = None

    @property
    def pair_thresholds(self) -> tuple[float, ...]:
        """The thresholds of pairs with 0, 1 and 2 masked faces."""
        thresholds = self.threshold, self.one_mask_threshold, self.masked_threshold
        return tuple(self.threshold if threshold is None else threshold for threshold in thresholds)


Card = LivenessCard | MotionCard | RecognitionCard

_CARD_ADAPTER: TypeAdapter[Card] = TypeAdapter(Annotated[Card, Field(discriminator="task")])


def read_card(directory: Path) -> Card:
    """Read the card in the model `directory`, of any task."""
    remedy = "Pass a directory written by `facevouch train`, `adapt` or `export`."
    try:
        return _CARD_ADAPTER.validate_json((directory / CARD_FILE).read_bytes())
    except OSError as cause:
        raise ModelError(f"Cannot read {CARD_FILE} in {directory}: {cause.strerror}.", remedy) from cause
    except ValidationError as cause:
        raise ModelError(
            f"{CARD_FILE} in {directory} is not valid: {format_validation_error(cause)}.", remedy
        ) from cause


def read_typed_card[CardType: (LivenessCard, MotionCard, RecognitionCard)](
    card_type: type[CardType], directory: Path
) -> CardType:
    """Read the card in the model `directory`, and raise `ModelError` unless it is a `card_type`."""
    card = read_card(directory)
    if not isinstance(card, card_type):
        expected = card_type.model_fields["task"].default
        raise ModelError(f"{directory} holds a {card.task} model, not a {expected} model.")
    return card


def write_card(directory: Path, card: Card) -> None:
    """Write `card` to the model `directory` atomically."""
    write_atomically(directory / CARD_FILE, json.dumps(card.model_dump(mode="json"), indent=2) + "\n")
