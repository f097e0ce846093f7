"""The reasons of a verdict: a stable code for programs, and `advice` for the person at the camera."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    advice: str

    def __new__(cls, code: str, advice: str = "") -> Self:
        reason = str.__new__(cls, code)
        reason._value_ = code
        reason.advice = advice
        return reason

    # Failures to acquire: the verdict is `retry`.
    NO_FACE = "no_face", "No face was found. Look at the camera, with your whole face in view."
    FACE_LOST = "face_lost", "The face left the picture. Stay in view for the whole recording."
    MULTIPLE_FACES = "multiple_faces", "There is more than one face. Be alone in the picture."
    FACE_TOO_SMALL = "face_too_small", "The face is too small. Move closer to the camera."
    FACE_TOO_CLOSE = "face_too_close", "The face fills the picture. Move back until your shoulders show."
    UNSTEADY_LIGHT = "unsteady_light", "The light keeps changing. Record again in steady light."
    TOO_DARK = "too_dark", "The picture is too dark. Face a window or a lamp."
    TOO_BRIGHT = "too_bright", "The face is washed out by light. Move out of the sun or the lamp's glare."
    TOO_BLURRED = "too_blurred", "The face is blurred. Hold still and wipe the lens, or use a sharper photo."
    FACE_COVERED = "face_covered", "Too much of the face is hidden. Take off your glasses, cap or mask."
    FACE_UNCLEAR = (
        "face_unclear",
        "The face cannot be made out. Show it whole, from the front, in good light.",
    )
    TURNED_AWAY = "turned_away", "The face is turned away. Look straight at the camera."
    FROZEN_VIDEO = "frozen_video", "The face hardly moves. Record again, and turn your head a little."
    VIDEO_NEEDED = "video_needed", "This is too short. Record a video of about three seconds."
    VIDEO_EDITED = "video_edited", "The picture jumps. Record again in one take, and move slowly."
    BAD_REFERENCE = "bad_reference", "The reference photo does not show one clear face. Use another."
    TOO_ALIKE = "too_alike", "Two enrolled people are too alike to tell apart. Try again, or ask for help."

    # A capture's guidance, or the reason of its `retry`.
    OFF_CENTRE = "off_centre", "Part of the face is out of view. Move to the middle of the picture."
    HOLD_STILL = "hold_still", "Hold still for a moment."
    WRONG_MOVE = "wrong_move", "The head moved another way. Wait for each prompt, and then follow it."
    NO_MOVE = "no_move", "The move was not seen in time. Turn your whole head, and a little further."
    FLAT_TURN = "flat_turn", "The turn could not be confirmed. Turn your head further, in good light."
    TOO_FEW_FRAMES = "too_few_frames", "The camera or the connection is too slow. Close other programs."
    BLINK_OR_SPEAK = "blink_or_speak", "Blink a few times, or say a few words."
    NOT_CENTRED = "not_centred", "The head did not come back in time. Face the camera again after each move."
    MIRRORED_CAMERA = (
        "mirrored_camera",
        "The head turned to the opposite side. The camera may mirror its picture.",
    )
    TOO_MANY_ATTEMPTS = "too_many_attempts", "Too many attempts failed. Wait a moment, or ask for help."

    # Rejections.
    NOT_LIVE = (
        "not_live",
        "This looks like a picture, a mask or a screen, not a person in front of the camera.",
    )
    NO_MATCH = "no_match", "The faces do not look like the same person."
    FACE_CHANGED = "face_changed", "The video does not show the same person throughout."

    # Informational, with any verdict.
    SINGLE_PHOTO = "single_photo", "Only one photo was judged. A video is stronger evidence."
    SHORT_CLIP = "short_clip", "Under a second was recorded, so only looks were judged, and not motion."
