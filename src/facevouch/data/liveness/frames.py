"""Access to a sample's frames in any of the storage formats that data sets use."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from facevouch.data.liveness.hdf5 import open_hdf5
from facevouch.data.liveness.manifest import Sample
from facevouch.media.source import Media, Source, open_media

COLOUR_DIRECTORIES = ("color", "profile")  # a CASIA-SURF or CeFA clip has one subdirectory per modality
_DEFAULT_SECONDS_PER_FRAME = 1 / 30


@contextmanager
def open_sample(sample: Sample) -> Iterator[Source]:
    """Open `sample.path`: any input of `open_media`, an HDF5 file, or a multimodal clip's directory."""
    with ExitStack() as stack:
        media: Media
        if sample.path.suffix.lower() in (".hdf5", ".h5"):
            media = stack.enter_context(open_hdf5(sample.path))
        else:
            candidates = (sample.path / name for name in COLOUR_DIRECTORIES)
            media = next((directory for directory in candidates if directory.is_dir()), sample.path)
        interval = float(sample.columns.get("seconds_per_frame") or _DEFAULT_SECONDS_PER_FRAME)
        yield stack.enter_context(open_media(media, seconds_per_frame=interval))
