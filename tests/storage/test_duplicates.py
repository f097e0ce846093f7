from datetime import UTC, datetime

import pytest

from facevouch import People
from facevouch.card import RecognitionCard
from facevouch.errors import PersonError
from facevouch.recognition.matcher import Matcher
from facevouch.storage import duplicates
from facevouch.storage.person import Person, insert_people
from tests.storage.templates import create_similar_template, create_template

MATCHER = Matcher(RecognitionCard(name="new", threshold=0.4, search={"scale": 0.4, "power": 0}), ["a" * 64])
PREVIOUS = Matcher(RecognitionCard(name="old", threshold=0.2, search={"scale": 0.7, "power": 0}), ["b" * 64])


@pytest.fixture
def people(database_url):
    batch, now = [], datetime.now(UTC)
    for seed, (tag, cosine) in enumerate([("a", 0.65), ("a", 0.9), ("a", 0.5), ("b", 0.55), ("c", 1)]):
        template = create_template(seed, model=tag * 64)
        batch.append(Person(f"user-{seed}", now, template.to_bytes()))
        batch.append(Person(f"copy-{seed}", now, create_similar_template(template, cosine, seed).to_bytes()))
    with People(database_url) as people:
        with people.database.begin(exclusive=True) as connection:
            insert_people(connection, batch)
        yield people


def test_pairs_of_each_recogniser_are_ranked_against_its_own_threshold(people):
    assert people.find_duplicates(MATCHER, PREVIOUS) == [
        pytest.approx((f"user-{seed}", f"copy-{seed}", score, threshold, score > threshold), abs=1e-5)
        for seed, score, threshold in [(1, 0.9, 0.6), (3, 0.55, 0.3), (0, 0.65, 0.6), (2, 0.5, 0.6)]
    ]


def test_threshold_replaces_the_pair_threshold(people):
    assert [pair.first for pair in people.find_duplicates(MATCHER, threshold=0.55)] == ["user-1", "user-0"]
    assert people.find_duplicates(MATCHER, threshold=0.95) == []
    for threshold in (0, 1.5, float("nan")):
        with pytest.raises(PersonError, match="threshold"):
            people.find_duplicates(MATCHER, threshold=threshold)


def test_person_who_is_removed_during_the_comparison_is_omitted(people, monkeypatch):
    find_similar_pairs = duplicates.find_similar_pairs

    def remove_and_compare(*arguments):
        people.remove("copy-1")
        return find_similar_pairs(*arguments)

    monkeypatch.setattr(duplicates, "find_similar_pairs", remove_and_compare)

    assert [pair.first for pair in people.find_duplicates(MATCHER)] == ["user-0", "user-2"]
