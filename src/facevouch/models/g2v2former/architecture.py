"""The network's hyperparameters and their presets."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from facevouch.base_config import BaseConfig
from facevouch.models.g2v2former.changes import CHANGES_PATCH
from facevouch.models.g2v2former.prototypes import PrototypeSettings

_DINOV2_SETTINGS = {
    "base": "dinov2_small",
    "frozen": True,
    "relative_bias": False,
    "size": 168,
    "patch": 14,
    "width": 384,
    "heads": 6,
    "texture": 0.15,
    "dropout": 0,
    "drop_path": 0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "default": _DINOV2_SETTINGS
    | {
        "views": 2,
        "families": ("screen", "print", "paper_mask"),
        "temporal_layers": (),
        "landmarks": False,
        "guidance": False,
        "taps": (5, 7, 9, 11),
    },
    "video": _DINOV2_SETTINGS
    | {
        "temporal_layers": (11,),
        "temporal_heads": 2,
        "temporal_mlp_ratio": 1,
        "graph_width": 64,
        "graph_heads": 2,
        "taps": (7, 9, 11),
    },
    "motion": {
        "base": None,
        "embedding": "changes",
        "relative_bias": False,
        "size": 64,
        "patch": 16,
        "width": 64,
        "depth": 2,
        "heads": 2,
        "temporal_layers": (0,),
        "temporal_mlp_ratio": 2,
        "graph_width": 16,
        "graph_heads": 1,
        "taps": (1,),
        "dropout": 0,
        "drop_path": 0,
    },
    "tiny": {
        "base": None,
        "size": 32,
        "patch": 8,
        "width": 32,
        "depth": 2,
        "heads": 4,
        "graph_width": 16,
        "graph_heads": 2,
        "decoder_depth": 1,
        "decoder_width": 32,
        "graph_decoder_width": 16,
        "dropout": 0,
        "drop_path": 0,
    },
}


class G2V2formerArchitecture(BaseConfig):
    """Hyperparameters of G²V²former, with the paper's Table I as defaults.

    A `from_preset` key takes the defaults from `PRESETS` instead. Layer indices start at 0.
    """

    base: Literal["vit_base", "dinov2_small"] | None = "vit_base"  # initialises the spatial blocks
    frozen: bool = False  # the base's tensors are neither trained nor saved
    adapter_rank: int = Field(0, ge=0)  # of low-rank adapters on the spatial blocks; 0 for none
    adapted_from: int = Field(0, ge=0)  # earlier layers have no adapters and no relative position bias

    frames: PositiveInt = 8  # rows of the time embedding; clips of any length are accepted
    embedding: Literal["patches", "changes"] = "patches"  # changes: frame differences, for the motion model
    size: PositiveInt = 224
    patch: PositiveInt = 16
    width: PositiveInt = 768
    depth: PositiveInt = 12
    heads: PositiveInt = 12
    relative_bias: bool = True  # Eq. 5

    temporal: Literal["kronecker", "joint", "pipeline", "conv3d", "conv2plus1d"] = "kronecker"  # Table IX
    temporal_layers: tuple[int, ...] | None = None  # None: every layer. Each is paired with a graph layer.
    temporal_heads: PositiveInt | None = None  # each as wide as a spatial head; None: `heads`
    temporal_mlp_ratio: PositiveFloat = 4

    landmarks: bool = True  # the graph stream (Table VIII)
    guidance: bool = True  # Eq. 18 (Table VIII)
    graph_width: PositiveInt = 128
    graph_heads: PositiveInt = 4
    hops: PositiveInt = 3  # h of Eq. 9
    frequencies: PositiveInt = 6  # F of Eq. 3

    views: PositiveInt = 1  # crops per frame; the head reads their concatenated features
    families: tuple[str, ...] = ()  # attack types, each with its own head; empty: a single head
    taps: tuple[int, ...] = ()  # intermediate layers whose spatial block also feeds the head
    prototypes: PrototypeSettings | None = None  # a second head, whose logits are added
    texture: float = Field(0, ge=0)  # the head's initial weight for the texture stream; 0: no stream
    dropout: float = Field(0.05, ge=0, lt=1)
    drop_path: float = Field(0.05, ge=0, lt=1)  # rate in the last layer, rising linearly from 0 in the first

    decoder_depth: PositiveInt = 4  # the decoders are for pre-training only
    decoder_width: PositiveInt = 384
    graph_decoder_width: PositiveInt = 64

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> Self:
        """Return the entry `name` of `PRESETS`, with the fields in `overrides` replaced."""
        return cls.model_validate({"preset": name, **overrides})

    @property
    def grid(self) -> int:
        """The number of patches along one side of a frame."""
        return self.size // self.patch

    @property
    def paired_layers(self) -> list[int]:
        """The sorted indices of the layers that have a temporal block."""
        return sorted(range(self.depth) if self.temporal_layers is None else set(self.temporal_layers))

    @property
    def stem_depth(self) -> int:
        """The number of leading spatial blocks that depend on no trainable parameter."""
        if not self.frozen or 0 in self.paired_layers:
            return 0
        first_trained_layer = self.adapted_from if self.adapter_rank or self.relative_bias else self.depth
        return min(self.depth, first_trained_layer, *(layer + 1 for layer in self.paired_layers))

    def get_drop_path_rate(self, layer: int) -> float:
        """Return the stochastic depth rate of the layer with index `layer`."""
        return self.drop_path * layer / max(self.depth - 1, 1)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "preset" not in fields:
            return fields
        overrides = dict(fields)
        name = str(overrides.pop("preset"))
        if name not in PRESETS:
            raise ValueError(f"there is no preset {name!r}; choose from {', '.join(PRESETS)}")
        return PRESETS[name] | overrides

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        for dividend, divisor in (("size", "patch"), ("width", "heads"), ("graph_width", "graph_heads")):
            if getattr(self, dividend) % getattr(self, divisor):
                raise ValueError(f"{dividend} must be a multiple of {divisor}")
        if not {*self.paired_layers, *self.taps} <= set(range(self.depth)):
            raise ValueError(f"temporal_layers and taps must lie in 0..{self.depth - 1}")
        if self.embedding == "changes" and (self.base or self.patch != CHANGES_PATCH):
            raise ValueError(f"the changes embedding needs no base, and a patch of {CHANGES_PATCH}")
        if self.views > 1 and (self.paired_layers or self.landmarks):
            raise ValueError("a model with several views has no temporal layers and no landmarks")
        if self.frozen and self.base is None:
            raise ValueError("frozen needs a base")
        if self.guidance and not (self.landmarks and self.temporal == "kronecker"):
            raise ValueError("guidance needs landmarks and Kronecker attention; set guidance to false")
        if self.guidance and (self.temporal_heads or self.heads) % self.graph_heads:
            raise ValueError("with guidance, temporal_heads must be a multiple of graph_heads")
        return self
