"""The paper's tables: each row's recipe overrides, and the protocol that provides its data."""

from dataclasses import dataclass

from facevouch.data.liveness.protocols import PROTOCOLS


@dataclass(frozen=True, slots=True)
class Variant:
    """One row of a table."""

    name: str
    overrides: tuple[str, ...] = ()
    protocol: str | None = None  # None: an ablation, whose data the user may select
    pretrained: bool = True
    lengths: tuple[int, ...] = ()  # also trained and tested with clips of these lengths


_NO_GRAPH = "architecture.landmarks=false"
_NO_GUIDANCE = "architecture.guidance=false"
_NO_PCL = "photometric.weight=0"
_TEMPORAL_FORMS = ("conv3d", "conv2plus1d", "joint", "pipeline", "kronecker")

TABLES = {
    **{protocol: (Variant(protocol, protocol=protocol),) for protocol in PROTOCOLS},  # Tables IV, VI and VII
    "scw": (Variant("0-shot", protocol="scw_0shot"), Variant("5-shot", protocol="scw_5shot")),  # Table V
    "components": (  # Table VIII
        Variant("baseline", (_NO_GRAPH, _NO_GUIDANCE, _NO_PCL)),
        Variant("landmarks", (_NO_GUIDANCE, _NO_PCL)),
        Variant("landmarks, guidance", (_NO_PCL,)),
        Variant("landmarks, guidance, PCL"),
    ),
    # Table IX. Three of the forms cannot encode a frame with patches missing, so none is pre-trained.
    "attention": tuple(
        Variant(form, (f"architecture.temporal={form}", _NO_GUIDANCE, _NO_PCL), pretrained=False)
        for form in _TEMPORAL_FORMS
    ),
    "frame_lengths": (Variant("frames", lengths=(1, 2, 4, 8)),),  # Table X
}
