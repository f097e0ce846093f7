"""How often `verify` and `check` accept a video that was made from one photo. Needs `ffmpeg` on the PATH.

python benchmarks/liveness/one_photo.py LFW [PEOPLE]

The people are those of LFW's DevTest whose first photo `check` accepts as live, so appearance rejects few
of these videos. FFmpeg's filters generate them, and share no code with the motion model's attack synthesis.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from facevouch import Verifier
from facevouch.decision import decide

TILT = "W*0.04*sin(in/6)"
SLIDE, SAME_SIZE = "floor(in/8)", "d=1:s=500x500:fps=15"
FLASH = "enable='lt(mod(n,8),4)'"
GAMMA = "eq=gamma='1+0.25*sin(6*t)':eval=frame"
EDITS = {
    "Moved and turned": "rotate='0.12*sin(3*t)',crop=440:440:'30+28*sin(4*t)':'30+20*cos(3*t)'",
    "Tilted in perspective": f"perspective=x0='{TILT}':y0='{TILT}':y2='H-{TILT}':x1='W-{TILT}':eval=frame",
    "Mirrored for one frame": "hflip=enable='eq(n,15)'",
    "Mirrored back and forth": "hflip=enable='lt(mod(n,12),6)'",
    "Noise": "noise=alls=25:allf=t",
    "Flickering light": "eq=brightness='0.15*sin(9*t)':contrast='1+0.3*sin(5*t)':eval=frame",
    "A slide show of its crops": f"zoompan=z='1+0.15*mod({SLIDE},3)':x='20*mod({SLIDE},2)':{SAME_SIZE}",
    "Fading into its mirror image": "split[a][b];[b]hflip[c];[a][c]xfade=duration=1:offset=0.5",
    "Moved, with noise and light": f"rotate='0.08*sin(2*t)',{GAMMA},noise=alls=14:allf=t",
    "A black bar that flashes over the eyes": f"drawbox=170:205:160:35:black:fill:{FLASH}",
    "Skin-coloured eyelids that blink": ",".join(
        f"drawbox={left}:220:44:16:0xC08C74:fill:enable='lt(mod(n,9),3)'" for left in (188, 268)
    ),
    "A jaw that drops": "split[a][b];[b]crop=80:50:210:315[c];[a][c]overlay=210:'315+9*abs(sin(5*t))'",
    "A one-pixel ripple": "geq=lum='p(X+sin(Y/9+N/2),Y+sin(X/11+N/3))':cb='p(X,Y)':cr='p(X,Y)'",
}


def render_video(photo: Path, edit: str, directory: Path) -> Path:
    """Apply the filter `edit` to `photo`: two seconds at 15 frames per second, written in `directory`."""
    source = ["-loop", "1", "-framerate", "15", "-t", "2", "-i", str(photo)]
    filters = f"scale=500:500,format=yuv420p,{edit},format=yuv420p"
    output = ["-frames:v", "30", "-preset", "ultrafast", "-crf", "20", str(directory / "made.mp4")]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *source, "-filter_complex", filters, *output], check=True)
    return directory / "made.mp4"


def main(lfw: Path, subject_count: int) -> None:
    verifier = Verifier()
    names = (lfw / "protocol" / "peopleDevTest.txt").read_text().split()[1::2]
    photos = (lfw / "images" / name / f"{name}_0001.jpg" for name in names)
    selected = list(
        islice((photo for photo in photos if photo.exists() and verifier.check(photo).passed), subject_count)
    )

    def verify_edit(photo: Path, edit: str) -> tuple[str, str]:
        with TemporaryDirectory() as directory:
            probe, measurements = verifier.measure(render_video(photo, edit, Path(directory)))
        verdict = verifier.verify_probe(probe, measurements, verifier.extract_template(photo))
        return decide(measurements, verifier.policy).decision, verdict.decision

    with ThreadPoolExecutor(2) as pool:
        for name, edit in EDITS.items():
            checks, verdicts = zip(*pool.map(verify_edit, selected, [edit] * len(selected)), strict=True)
            counts = f"verify {verdicts.count('accept')} | check {checks.count('live')} | of {len(selected)}"
            print(f"| {name} | {counts} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 50)
