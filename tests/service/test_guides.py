"""Runs the code of docs/guides.md unchanged."""

import json
import re
import subprocess
from base64 import b64encode
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import cv2
import httpx
import pytest
from pydantic.alias_generators import to_camel
from standardwebhooks import WebhookVerificationError

from facevouch import People
from facevouch.capture.step import Step
from facevouch.media.source import open_media
from facevouch.service import webhooks
from tests.service.fakes import ATTACK_LEVEL, FACELESS_PHOTO, LIVE_LEVEL, PHOTO, WRONG_MOVE_LEVEL, make_frame
from tests.service.harness import API_KEY, run_service, wait_until
from tests.service.webhook_receiver import WEBHOOK_SECRET, run_receiver
from tests.storage.templates import create_template
from tests.support import get_real_video_path

ROOT = Path(__file__).parents[2]


# Reads a call from each line of standard input, and prints its result and its first argument.
NODE_DRIVER = """
import { createInterface } from "node:readline";
import * as guide from "./guide.mjs";
for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...values] = JSON.parse(line, (_, value) =>
    value?.base64 ? new Blob([Uint8Array.fromBase64(value.base64)]) : value);
  const outcome = await guide[name](...values)
    .then((result) => ({ result }), (error) => ({ error: `${error}` }));
  console.log(JSON.stringify({ ...outcome, first: values[0] }));
}
"""


def read_guide(heading, language="python"):
    page = (ROOT / "docs" / "guides.md").read_text(encoding="utf-8")
    return re.search(rf"## {heading}\n.*?```{language}\n(.*?)```", page, re.DOTALL)[1]


def load_guide(heading):
    names = {"__name__": "guide"}
    exec(read_guide(heading), names)
    return names


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhooks, "POLL_SECONDS", 0.02)
    with run_receiver() as receiver:
        yield receiver


@pytest.fixture
def client(fake_verifier, receiver, monkeypatch):
    with run_service(fake_verifier, webhook_url=receiver.url, webhook_secret=WEBHOOK_SECRET) as client:
        for name, value in {
            "FACE_SERVICE": client.server.url,
            "FACEVOUCH_API_KEY": API_KEY,
            "FACEVOUCH_WEBHOOK_SECRET": WEBHOOK_SECRET,
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, value)
        yield client


@pytest.fixture(params=["python", "node"])
def sign_in_guide(request, client, tmp_path):
    """The functions of the sign-in guide, under their Python names."""
    if request.param == "python":
        yield SimpleNamespace(**load_guide("Sign-in"))
        return
    (tmp_path / "guide.mjs").write_text(read_guide("Sign-in", "js"), encoding="utf-8")
    (tmp_path / "driver.mjs").write_text(NODE_DRIVER, encoding="utf-8")

    def call_function(name, *values):
        line = json.dumps([name, *values], default=lambda content: {"base64": b64encode(content).decode()})
        print(line, file=node.stdin, flush=True)
        outcome = json.loads(node.stdout.readline())
        if "error" in outcome:
            raise httpx.HTTPError(outcome["error"])
        if isinstance(web_session := values[0], dict):
            web_session.clear()
            web_session.update(outcome["first"])
        return outcome.get("result")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", tmp_path / "driver.mjs"], **pipes) as node:
        names = ("register", "start_sign_in", "finish_sign_in", "unregister")
        yield SimpleNamespace(**{name: partial(call_function, to_camel(name)) for name in names})


def complete_link(client, link, level):
    page, _, token = link.partition("#")
    assert client.get(page).status_code == 200
    client.capture({"Authorization": f"Bearer {token}"}, level)


def test_sign_in_accepts_only_the_live_subject_and_only_once(client, fake_verifier, sign_in_guide):
    code = sign_in_guide

    def sign_in(level):
        complete_link(client, code.start_sign_in(visit := {}, "team/user-17"), level)
        copy = dict(visit)
        return [code.finish_sign_in(item) for item in (visit, visit, copy)]

    code.register("team/user-17", PHOTO)
    assert sign_in(LIVE_LEVEL) == ["team/user-17", None, None]
    assert sign_in(ATTACK_LEVEL) == sign_in(WRONG_MOVE_LEVEL) == [None] * 3
    fake_verifier.face = create_template(1)
    assert sign_in(LIVE_LEVEL) == [None] * 3
    code.unregister("team/user-17")
    assert client.get("/v1/people").json()["total"] == 0
    with pytest.raises(httpx.HTTPError, match="404"):
        code.start_sign_in({}, "team/user-17")


def test_onboarding_records_each_outcome_however_often_the_browser_returns(client, fake_verifier):
    code, records = SimpleNamespace(**load_guide("Onboarding with an ID")), {}

    def onboard(user_id, id_photo=PHOTO, level=LIVE_LEVEL):
        link = code.start_onboarding(records, visit := {}, user_id, id_photo, "form-1")
        assert code.finish_onboarding(records, visit) == "unfinished"  # an early return does not end it
        complete_link(client, link, level)
        assert code.finish_onboarding(records, visit) == code.finish_onboarding(records, visit)
        return records[visit["onboarding"]]

    with pytest.raises(ValueError, match="too_dark"):
        onboard("user-1", FACELESS_PHOTO)
    assert code.finish_onboarding(records, {}) == "unfinished"
    assert onboard("user-1", level=WRONG_MOVE_LEVEL)["outcome"] == "unfinished"
    attack, impostor = onboard("user-1", level=ATTACK_LEVEL), onboard("user-1", create_template(1).to_bytes())
    enrolled, duplicate = onboard("user-1"), onboard("user-2")
    fake_verifier.face = create_template(1)
    other_face = onboard("user-1")

    assert (attack["outcome"], impostor["outcome"], bool(attack["jpeg"])) == ("rejected", "rejected", True)
    assert (enrolled["outcome"], enrolled["jpeg"]) == ("enrolled", make_frame(LIVE_LEVEL))
    assert client.get("/v1/people/user-1").json()["metadata"] == {"consent": "form-1"}
    assert duplicate["outcome"] == other_face["outcome"] == "needs_review"
    assert [match["person"] for match in duplicate["enrolment"]["matches"]] == ["user-1"]
    assert "another face" in other_face["enrolment"]["error"]


def test_onboarding_webhook_keeps_the_record_if_the_browser_never_returns(client, receiver):
    code, records = SimpleNamespace(**load_guide("Onboarding with an ID")), {}
    sign_in_path, token_headers = client.create_session()
    client.capture(token_headers, LIVE_LEVEL)
    complete_link(client, code.start_onboarding(records, {}, "user-1", PHOTO, "form-1"), LIVE_LEVEL)
    wait_until(lambda: len(receiver.requests) == 3)  # two decisions and the enrolment

    for _, headers, body in receiver.requests * 2:
        code.handle_webhook(records, body, headers)

    ((session_id, record),) = records.items()
    assert (record["outcome"], record["jpeg"]) == ("enrolled", make_frame(LIVE_LEVEL))
    assert [client.get(path).status_code for path in (f"/v1/sessions/{session_id}", sign_in_path)] == [
        404,
        200,
    ]
    with pytest.raises(WebhookVerificationError):
        code.handle_webhook(records, body + b" ", headers)


def test_kiosk_identifies_and_logs_a_real_person_once(verifier, tmp_path, monkeypatch):
    """With the real models. The man in the recording follows no prompts, so the challenge is disabled."""
    monkeypatch.chdir(tmp_path)
    with open_media(get_real_video_path()) as source:
        frames = [cv2.resize(item, None, fx=3, fy=3) for item in source.read(range(0, 120, 3))]
    with People("staff.db") as people:
        people.add("user-17", verifier.enroll(frames[10]))
    images, clock, messages = (item[..., ::-1].copy() for item in frames), count(step=0.1), []
    code = load_guide("A kiosk")
    code["monotonic"] = partial(next, clock)
    code["Verifier"] = lambda: SimpleNamespace(capture=partial(verifier.capture, challenge=False))

    code["run_kiosk"](SimpleNamespace(read=lambda: (True, next(images, None))), messages.append)

    assert messages[-2:] == ["Blink a few times, or say a few words.", "Welcome, user-17."]
    assert json.loads(Path("attendance.jsonl").read_text())["person"] == "user-17"
    assert code["get_message"](Step(prompt="left")) == "Turn your head left."
