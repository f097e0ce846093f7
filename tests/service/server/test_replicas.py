"""Two service processes on one PostgreSQL, and nginx in front of them."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.fakes import LIVE, LIVE_LEVEL, NO_MOVE_LEVEL, PHOTO, WRONG_MOVE_LEVEL
from tests.service.harness import wait_until
from tests.service.people_requests import get_person_url, put_person
from tests.service.server.processes import run_replica
from tests.service.server.proxy import run_proxy
from tests.storage.databases import create_empty_database
from tests.storage.templates import create_template

pytestmark = pytest.mark.postgresql


@pytest.fixture(scope="module")
def database():
    with create_empty_database("postgresql", None) as url:
        yield url


@pytest.fixture(scope="module")
def replicas(database):
    with run_replica(database) as first, run_replica(database) as second:
        yield first, second


def read_counters(replicas, metric):
    texts = (client.get("/metrics").text for client in replicas)
    return [sum(map(float, re.findall(rf"^{metric}\S* (\S+)", text, re.M))) for text in texts]


def test_concurrent_uses_of_a_token_decide_once_and_one_delete_gets_the_result(replicas):
    def use_token(index):
        client = replicas[index % 2]
        if index % 4 < 2:
            return client.capture(token_headers, LIVE_LEVEL)["type"] == "end"
        return client.upload("/v1/capture", token_headers, media=LIVE + bytes(index)).status_code == 200

    path, token_headers = replicas[0].create_session(PHOTO, challenge=False)
    before = sum(read_counters(replicas, "facevouch_decisions_total"))
    with ThreadPoolExecutor(20) as pool:
        assert sum(pool.map(use_token, range(200))) == 1
        responses = list(pool.map(lambda index: replicas[index % 2].delete(path), range(20)))

    (result,) = (response.json() for response in responses if response.status_code != 404)
    assert (result["tries_left"], result["result"]["decision"]) == (2, "accept")
    assert sum(read_counters(replicas, "facevouch_decisions_total")) == before + 1


def test_killed_replica_loses_neither_the_session_nor_an_attempt(replicas, database):
    with run_replica(database, lease_seconds=1) as killed_replica:
        path, token_headers = killed_replica.create_session(PHOTO)
        with killed_replica.open_stream(token_headers) as camera:
            camera.send_frames(NO_MOVE_LEVEL, until="left")
            killed_replica.process.kill()

    wait_until(lambda: not replicas[0].get("/v1/capture", headers=token_headers).json()["is_checking"])

    assert replicas[1].capture(token_headers, LIVE_LEVEL)["tries_left"] == 2
    assert replicas[0].delete(path).json()["result"]["decision"] == "accept"


def test_enrolment_changes_are_immediately_visible_on_the_other_replica(replicas):
    for seed in range(1, 7):
        writer, reader = replicas[seed % 2], replicas[1 - seed % 2]
        put_person(writer, f"user-{seed}", seed)
        (match,) = reader.upload("/v1/search", media=create_template(seed).to_bytes()).json()["matches"]
        assert match["person"] == f"user-{seed}"
        writer.delete(get_person_url(f"user-{seed}"))
        assert reader.upload("/v1/search", media=create_template(seed).to_bytes()).json()["matches"] == []


def test_nginx_configuration_proxies_a_session_over_tls(replicas, tmp_path):
    name, before = "a//b/../c?", read_counters(replicas, "facevouch_streams_total")
    with run_proxy([client.base_url for client in replicas], tmp_path) as proxy_client:
        options = {"ssl": proxy_client.ssl_context, "origin": str(proxy_client.base_url).rstrip("/")}
        assert put_person(proxy_client, name, 0).json()["name"] == name
        path, token_headers = proxy_client.create_session(person=name)
        assert (proxy_client.get("/capture").status_code, proxy_client.get("/").status_code) == (200, 404)
        assert proxy_client.capture(token_headers, WRONG_MOVE_LEVEL, **options)["status"] == "pending"
        assert proxy_client.capture(token_headers, LIVE_LEVEL, **options)["status"] == "decided"
        assert proxy_client.delete(path).json()["result"]["decision"] == "accept"
        assert proxy_client.upload("/v1/check", media=PHOTO + bytes(3_000_000)).status_code == 200

    assert read_counters(replicas, "facevouch_streams_total") == [count + 1 for count in before]
    log = (tmp_path / "access.log").read_text()
    assert ("/v1/capture/stream" in log, "fvs_" in log) == (True, False)


def test_rejected_uploads_do_not_make_the_proxy_drop_a_replica(replicas, tmp_path):
    stale_token = {"Authorization": "Bearer fvs_stale"}
    with run_proxy([client.base_url for client in replicas], tmp_path) as proxy_client:
        for _ in range(10):
            assert proxy_client.upload("/v1/capture", stale_token, media=bytes(2_000_000)).status_code == 401
            assert proxy_client.get("/healthz").status_code == 200
