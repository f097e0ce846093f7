"""The settings that make one recognition network."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from facevouch.base_config import BaseConfig

Stages = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]


class Architecture(BaseConfig):
    """The defaults are the paper's: ResNet-50 with MFSA and CAL. Stages run at 56, 28, 14 and 7 pixels."""

    backbone: Literal["iresnet", "compact"] = "iresnet"
    depths: Stages = (3, 4, 14, 3)
    widths: Stages = (64, 128, 256, 512)
    expansion: float = Field(3, ge=1)  # compact: a block's hidden width, as a multiple of its width
    activation: Literal["relu", "prelu"] = "relu"  # compact: inside the blocks. ReLU is faster.
    head_channels: PositiveInt | None = None  # compact: flatten this many channels, in place of pooling
    embedding: int = Field(512, ge=2)
    attention: Literal["cbam", "channel_softmax", "mfsa"] | None = "mfsa"
    cal: bool = True  # Complementary Attention Learning: classify from `X_m` whether a mask is worn
    straighten: bool = False  # correct each crop's alignment first
    evidence: bool = False  # estimate a crop's quality score and quality defect

    @model_validator(mode="after")
    def _require_attention_for_cal(self) -> Self:
        if self.cal and not self.attention:
            raise ValueError("cal needs an attention module")
        return self
