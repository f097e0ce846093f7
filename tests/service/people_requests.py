"""Requests to the routes of enrolled people."""

from urllib.parse import quote

from tests.storage.templates import create_template


def get_person_url(name):
    return "/v1/people/" + quote(name, safe="").replace(".", "%2E")


def put_person(client, name, seed, **parameters):
    return client.put(
        get_person_url(name), files={"photos": create_template(seed).to_bytes()}, params=parameters
    )


def list_names(client):
    return [person["name"] for person in client.get("/v1/people").json()["people"]]
