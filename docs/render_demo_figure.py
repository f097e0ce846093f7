"""Render demo.jpg from the inputs of `facevouch demo`: python docs/render_demo_figure.py"""

from pathlib import Path

from matplotlib.figure import Figure

from facevouch import Verifier
from facevouch.demo import load_portrait, synthesise_attacks

verifier = Verifier()
inputs = {"original portrait": load_portrait()[None, :512], **synthesise_attacks(verifier.finder)}
figure = Figure((8.4, 3.2), layout="constrained")
for axes, (label, frames) in zip(figure.subplots(1, 3), inputs.items(), strict=True):
    check = verifier.check(load_portrait() if len(frames) == 1 else frames)
    colour = "#1a7f37" if check.passed else "#cf222e"
    axes.imshow(frames[0])
    axes.set(title=label, xticks=[], yticks=[])
    axes.set_xlabel(f"{check.decision} (score {check.score:.2f})", color=colour, size=13, weight="bold")
figure.savefig(Path(__file__).with_name("demo.jpg"))
