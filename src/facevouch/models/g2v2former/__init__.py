"""G²V²former: a video transformer whose temporal attention is guided by facial landmarks."""

from facevouch.models.g2v2former.architecture import PRESETS, G2V2formerArchitecture
from facevouch.models.g2v2former.network import G2V2former, Prediction

__all__ = ["PRESETS", "G2V2former", "G2V2formerArchitecture", "Prediction"]
