"""Verdicts through unusual cameras: python benchmarks/liveness/cameras.py VENDORS. Needs `ffmpeg`.

VENDORS is a manifest. FFmpeg edits the first four seconds of each live video, which `verify` compares with
a frame of the original, and of each paper mask, which goes through `check`. Its filters share no code with
the training augmentation.
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from facevouch import Verifier
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.media.source import open_media

DIM = "lutyuv=y='16+(val-16)*0.35':u='128+(val-128)*0.35':v='128+(val-128)*0.35'"
FILTERS = {
    "Unedited": "null",
    "Bars at the sides": "pad=1138:ih:-1:-1",
    "Repeated frames": "fps=5,fps=30",
    "Grey": "format=gray",
    "Night vision": "format=gray,vignette=PI/3.5",
    "Dim and noisy": f"{DIM},noise=alls=10:allf=t",
    "Wide-angle, with a black rim": "lenscorrection=k1=0.5:k2=0.2:i=bilinear",
    "Animated WebP": "fps=15",
}


def render_video(source: Path, filters: str, target: Path) -> Path:
    """Write `source`, 640 pixels high and with the FFmpeg `filters`, to `target`."""
    codec = ["-preset", "ultrafast", "-crf", "18", "-pix_fmt", "yuv420p"]
    if target.suffix == ".webp":
        codec = ["-c:v", "libwebp_anim", "-compression_level", "0"]
    arguments = ["-t", "4", "-i", str(source), "-an", "-vf", f"scale=-2:640,{filters}", *codec, str(target)]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True)
    return target


def decide_edits(verifier: Verifier, sample: Sample, directory: Path) -> dict[str, str]:
    """Return the decision and reasons for each edit of `sample`, whose files are written in `directory`."""
    original, outcomes, reference = render_video(sample.path, "null", directory / "original.mp4"), {}, None
    if sample.live:
        with open_media(original) as source:
            reference = verifier.enroll(*source.read([0]))
    for name, filters in FILTERS.items():
        video = render_video(original, filters, directory / ("edit.webp" if "WebP" in name else "edit.mp4"))
        verdict = verifier.verify(video, reference) if reference else verifier.check(video)
        outcomes[name] = " ".join([verdict.decision, *verdict.reasons])
    return outcomes


def main(manifest: Path) -> None:
    verifier = Verifier()
    videos = [sample for sample in read_manifest(manifest) if sample.columns["kind"] == "video"]
    groups = {
        "live": [sample for sample in videos if sample.live],
        "paper masks": [sample for sample in videos if sample.attack_type.startswith("paper")],
    }
    for group, samples in groups.items():
        with TemporaryDirectory() as directory:
            outcomes = [decide_edits(verifier, sample, Path(directory)) for sample in samples]
        for name in FILTERS:
            print(f"| {group} | {name} | {dict(Counter(entry[name] for entry in outcomes))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
