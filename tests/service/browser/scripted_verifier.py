"""A verifier whose captures respond to every frame with the step that the test has set."""

import threading

from facevouch.capture.step import Step
from tests.service.fakes import LIVE, FakeVerifier, make_retry


class ScriptedVerifier(FakeVerifier):
    def __init__(self):
        super().__init__()
        self.verdict_gate = threading.Event()  # clearing it blocks `score_attempt`
        self.reset()

    def reset(self):
        self.gate.set()
        self.frames, self.is_blocked = [], False
        self.motion_score, self.is_close_up = 1.0, False
        self.verdict_gate.set()
        self.set_step()

    def set_step(self, prompt=None, *guidance, **fields):
        self._create_step = lambda: Step(prompt=prompt, guidance=guidance, **fields)

    def set_verdict(self, video=LIVE):
        self._set_final_step(
            lambda: self.verify(video, self.reference) if self.reference else self.check(video, video=True)
        )

    def set_retry(self, *reasons):
        self._set_final_step(lambda: make_retry(*reasons))

    def set_error(self, error):
        def raise_error():
            self.set_step()
            raise error

        self._create_step = raise_error

    def _set_final_step(self, get_verdict):
        def create_final_step():
            self.set_step()
            self._get_verdict = get_verdict
            return Step(progress=1, is_complete=True)

        self._create_step = create_final_step

    def capture(self, reference=None, *, challenge=True, mirrored=False, **_):
        self.reference, self.challenge, self.mirrored = reference, challenge, mirrored
        return self

    def process_frame(self, frame, timestamp):
        self.frames.append((timestamp, frame))
        self.is_blocked = not self.gate.is_set()
        assert self.gate.wait(60)
        self.is_blocked = False
        return self._create_step()

    def score_attempt(self):
        assert self.verdict_gate.wait(60)
        return self._get_verdict()
