"""Reject image files for which a viewer may display another image than the one that Pillow decodes."""

from PIL import ExifTags, Image

from facevouch.errors import MediaError
from facevouch.media.encoded import EncodedMedia

_MAX_PADDING_PIXELS = 16  # per axis; encoders pad to whole blocks and declare a crop


def is_animation(image: Image.Image) -> bool:
    """Return whether `image` has frames that play in time, unlike the pages of a TIFF, HEIF or MPO."""
    return image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)


def check_unambiguous(
    image: Image.Image, encoded: EncodedMedia | None = None, *, as_video: bool = False
) -> None:
    """Raise `MediaError` if `image` may differ from what a viewer displays.

    `encoded` is its file. With `as_video`, all frames of an animation will be read.
    """
    if image.info.get("default_image"):
        reason = "it is an animation with a fallback image that only some viewers display"
    elif is_animation(image) and not as_video:
        # Pillow decodes the first image, which may be displayed for a millisecond.
        reason = "it is an animation, not a still image"
    elif _is_tiff_preview(image):
        reason = "its first image is a reduced-resolution preview of another image"
    elif encoded and image.format == "AVIF" and _is_cropped_avif(image, encoded):
        reason = "it declares a crop that only some viewers apply"
    else:
        return
    name = encoded.name if encoded else "the PIL image"
    raise MediaError(f"Cannot read {name}: {reason}.", "Save the image as a JPEG or a still PNG.")


def _is_tiff_preview(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(ExifTags.Base.NewSubfileType, 0) & 1) or tags.get(ExifTags.Base.SubfileType) == 2


def _is_cropped_avif(image: Image.Image, encoded: EncodedMedia) -> bool:
    """Pillow ignores the `clap` (clean aperture) box. libheif reports the size with that box applied."""
    with encoded.open() as file:
        content = file.read()
    if b"clap" not in content:
        return False
    from pillow_heif import open_heif  # slow to import

    sides = zip(sorted(image.size), sorted(open_heif(content).size), strict=True)  # sorted: it also rotates
    return any(stored - displayed > _MAX_PADDING_PIXELS for stored, displayed in sides)
