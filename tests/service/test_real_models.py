"""The service in front of the shipped models."""

from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np

from tests.media.fuzzing import corrupt_bytes
from tests.service.harness import run_service
from tests.storage.templates import create_similar_template
from tests.support import get_real_video_path, load_impostor_portrait, make_selfie_frames, write_video


def test_concurrent_responses_equal_serial_library_results(verifier, portrait, tmp_path):
    videos = [
        write_video(tmp_path / f"{seed}.mp4", make_selfie_frames(seed=seed)).read_bytes() for seed in range(3)
    ]
    photo = cv2.imencode(".jpg", portrait[..., ::-1])[1].tobytes()
    serial = [verifier.verify(video, verifier.enroll(photo)).to_dict() for video in videos]
    assert len({result["liveness"]["score"] for result in serial}) == 3

    with run_service(verifier, workers=3) as client, ThreadPoolExecutor(3) as pool:
        template = client.upload("/v1/enroll", photos=photo).content
        responses = pool.map(
            lambda video: client.upload("/v1/verify", media=video, reference=template), videos
        )
        assert [response.json() for response in responses] == serial


def test_session_accepts_only_a_template_of_its_model(verifier, portrait):
    template = verifier.enroll(portrait)
    references = (
        template.to_bytes(),
        replace(template, model="0" * 64).to_bytes(),
        template.to_bytes()[:-9],
        b"",
    )
    with run_service(verifier) as client:
        responses = [client.upload("/v1/sessions", reference=reference) for reference in references]
    assert [response.status_code for response in responses] == [201, 422, 422, 422]


def test_enrolment_routes_take_the_face_index_that_their_error_advises(verifier, portrait):
    faces = [cv2.resize(image, (256, 300)) for image in (portrait, load_impostor_portrait())]
    photo = cv2.imencode(".jpg", np.hstack(faces)[..., ::-1])[1].tobytes()

    with run_service(verifier) as client:
        error = client.upload("/v1/enroll", photos=photo).json()["error"]
        template = client.upload("/v1/enroll?face=1", photos=photo).content
        enrolled = client.put("/v1/people/user-17?face=1", files={"photos": photo})

    assert ("--face" in error, "`face` parameter" in error, enrolled.status_code) == (False, True, 201)
    assert verifier.compare(template, verifier.enroll(photo, face=1)).score > 0.99


def test_corrupt_video_gets_a_verdict_or_4xx_and_random_bytes_never_pass(verifier, tmp_path):
    rng = np.random.default_rng(0)
    with run_service(verifier) as client:
        for name, codec in (("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mjpeg")):
            content = write_video(tmp_path / name, make_selfie_frames(4), codec=codec).read_bytes()
            for _ in range(3):
                assert client.upload("/v1/check", media=corrupt_bytes(content, rng)).status_code in (
                    200,
                    413,
                    422,
                )
            response = client.upload("/v1/check", media=content[:1500] + rng.bytes(len(content)))
            assert response.status_code == 422 or response.json()["decision"] != "live"


def test_live_person_is_enrolled_identified_and_found_by_search(verifier, portrait):
    video, photo = get_real_video_path().read_bytes(), cv2.imencode(".jpg", portrait[..., ::-1])[1].tobytes()
    with run_service(verifier) as client:
        rejected = client.put("/v1/people/user-1?live=true", files={"photos": photo})
        assert (rejected.status_code, "single_photo" in rejected.json()["reasons"]) == (422, True)
        assert client.upload("/v1/enroll?live=true", photos=photo).status_code == 422
        assert client.put("/v1/people/user-1", files={"photos": photo}).status_code == 201
        assert client.upload("/v1/identify", media=video).json()["decision"] == "reject"

        path, token_headers = client.create_session(enroll="user-2", keep_picture=True, challenge=False)
        client.upload("/v1/capture", token_headers, media=video)
        session = client.delete(path).json()
        identified = client.upload("/v1/identify?details=true", media=video).json()
        matches = client.upload("/v1/search", media=b64decode(session["picture"])).json()["matches"]

    assert session["enrolment"]["enrolled"]
    assert (identified["person"], len(identified["details"]["box"])) == ("user-2", 4)
    assert [match["person"] for match in matches] == ["user-2"]


def test_threshold_parameters_can_only_raise_thresholds(verifier):
    video = get_real_video_path().read_bytes()
    template = create_similar_template(verifier.enroll(video), 0.9).to_bytes()
    with run_service(verifier) as client:

        def verify(query):
            return client.upload(f"/v1/verify?{query}", media=video, reference=template).json()

        assert verify("match_threshold=0.99")["reasons"] == ["no_match"]
        assert verify("")["decision"] == "accept"
        path, token_headers = client.create_session(template, liveness_threshold=1, challenge=False)
        client.upload("/v1/capture", token_headers, media=video)
        assert client.delete(path).json()["result"]["reasons"] == ["not_live"]

        lower_threshold_paths = [
            f"/v1/{route}?liveness_threshold=0" for route in ("check", "verify", "identify", "sessions")
        ]
        lower_threshold_paths += [
            f"/v1/{route}?match_threshold=nan" for route in ("compare", "search", "sessions")
        ]
        unused_threshold_paths = ["/v1/sessions?match_threshold=1", "/v1/check?match_threshold=1"]
        for path in (*lower_threshold_paths, *unused_threshold_paths, "/v1/enroll?liveness_threshold=1"):
            response = client.post(path)
            assert (response.status_code, "threshold" in response.text) == (422, True), path
