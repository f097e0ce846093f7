"""Face detection in a sample's frames. A landmark file named in the manifest overrides the detector."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from facevouch.card import ClipSpec
from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.landmark_files import read_face_annotations
from facevouch.data.liveness.manifest import Sample
from facevouch.faces.finder import FaceFinder
from facevouch.faces.probe import Probe, extract_probe
from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.track import FrameDetections, detect_faces_in_frames
from facevouch.media.source import Source


def probe_sample(sample: Sample, spec: ClipSpec, finder: FaceFinder) -> Probe:
    """Read the frames of `sample` that `spec` selects, and track their face with `finder`.

    A sample with a reference is read as `verify` reads it, and any other as `check` does.
    """
    with open_sample(sample) as source:
        detect_faces = partial(detect_sample_faces, sample, finder=finder)
        has_reference = sample.reference is not None
        return extract_probe(str(sample.path), source, spec, detect_faces, detect_shots=has_reference)


def detect_sample_faces(
    sample: Sample, source: Source, indices: Iterable[int], finder: FaceFinder
) -> list[FrameDetections]:
    """Return the detections of `finder` in frames `indices` of `source`, which is the opened `sample`."""
    if sample.landmarks:
        annotations = read_face_annotations(sample.landmarks)
        indices = sorted(set(map(int, indices)))
        detections = []
        for index, image in zip(indices, source.read(indices), strict=True):
            face, timestamp = annotations.get_face(index, image, finder), float(source.seconds[index])
            detections.append(FrameDetections(index, timestamp, image, [face] if face else []))
        return detections
    detections = detect_faces_in_frames(source, indices, finder)
    if sample.columns.get("framing") == "tight":
        return [_ensure_face(detection, finder) for detection in detections]
    return detections


def _ensure_face(detection: FrameDetections, finder: FaceFinder) -> FrameDetections:
    """A face crop contains a face even if the detector finds none, as happens on a black background."""
    if detection.faces:
        return detection
    height, width = detection.image.shape[:2]
    box = RegionOfInterest(width / 2, height / 2, max(width, height))
    return replace(detection, faces=[finder.fit_landmarks(detection.image, box)])
