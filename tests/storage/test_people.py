import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import text

from facevouch import People, Template
from facevouch.card import RecognitionCard
from facevouch.errors import DuplicateError, PersonError, StorageError, TemplateError
from facevouch.recognition.enrolment import merge_templates
from facevouch.recognition.matcher import Matcher, get_matcher
from tests.storage.databases import simulate_outage
from tests.storage.names import NAMES
from tests.storage.templates import (
    create_similar_template,
    create_template,
    create_template_with_score,
    enroll_similar_people,
)

MATCHER = get_matcher(create_template(0))


@pytest.fixture
def people(database_url):
    with People(database_url) as opened:
        yield opened


def search_names(people, template):
    return [match.person for match in people.find_matches(MATCHER, template)]


def test_any_string_is_a_distinct_name(people):
    for seed, name in enumerate(NAMES):
        assert people.add(name, create_template(seed))

    assert list(people) == NAMES
    assert [search_names(people, create_template(seed)) for seed in range(len(NAMES))] == [
        [name] for name in NAMES
    ]
    assert all(map(people.remove, NAMES))
    assert (len(people), people.remove("a"), people.get("a")) == (0, False, None)


def test_add_rejects_invalid_name_or_template(people):
    for name in ("", 17, None):
        with pytest.raises(PersonError):
            people.add(name, create_template(0))
    with pytest.raises(TemplateError, match="enroll"):
        people.add("user-17", "id.jpg")

    assert len(people) == 0


def test_add_requires_force_for_enrolled_face(people):
    people.add("first", create_template(0))

    for options in ({}, {"replace": True}):
        with pytest.raises(DuplicateError, match="already enrolled as 'first'") as raised:
            people.add("second", create_similar_template(create_template(0), 0.7), **options)
    assert [match.person for match in raised.value.matches] == list(people) == ["first"]

    people.add("second", create_similar_template(create_template(0), 0.7), force=True)
    assert search_names(people, create_template(0)) == ["first", "second"]


def test_add_requires_replace_or_force_for_enrolled_name(people):
    people.add("user-17", create_template(0))
    first = people.get("user-17")

    with pytest.raises(DuplicateError, match="another face"):
        people.add("user-17", create_template(1))
    assert people.get("user-17") == first

    assert not people.add("user-17", create_template(1), replace=True)
    assert (search_names(people, create_template(0)), search_names(people, create_template(1))) == (
        [],
        ["user-17"],
    )
    assert people.get("user-17").key != first.key

    people.add("user-17", create_template(2), force=True)
    assert search_names(people, create_template(1)) == search_names(people, create_template(2)) == ["user-17"]


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("override", ["force", "replace"])
def test_photo_that_barely_matches_is_not_averaged_in(people, is_merged, override):
    people.add("user-17", stored := create_template(0))
    before, template = (
        people.get("user-17"),
        create_template_with_score(stored, MATCHER.get_threshold(0) + 0.05),
    )
    if is_merged:  # the mean scores highly
        template = merge_templates(MATCHER, [stored, stored, template], ["a", "b", "c"])

    with pytest.raises(DuplicateError, match=r"adding to it needs.*--force"):
        people.add("user-17", template)

    assert people.get("user-17") == before
    assert not people.add("user-17", template, **{override: True})
    assert people.get("user-17").content != before.content


def test_duplicate_checks_apply_the_thresholds_of_the_gallery(people):
    enroll_similar_people(people, centre := create_template(0))
    similar = people.get("similar-0").template
    newcomer = create_template_with_score(centre, MATCHER.score(centre, similar), seed=1)
    assert MATCHER.score(newcomer, similar) > MATCHER.get_search_threshold(0, len(people))

    with pytest.raises(DuplicateError, match="similar-0"):
        people.add("similar-0", newcomer)
    assert people.add("newcomer", newcomer)
    assert search_names(people, newcomer) == ["newcomer"]


def test_people_between_the_pair_and_search_thresholds_are_possible_duplicates_and_candidates(people):
    card = RecognitionCard(name="custom", threshold=0.4, search={"scale": 0.3, "power": 0})
    matcher, centre = Matcher(card, ["c" * 64]), create_template(0, model="c" * 64)
    people.load(matcher)
    for seed, cosine in enumerate([0.3, 0.5, 0.6, 0.1]):
        people.add(f"at-{cosine}", create_similar_template(centre, cosine, seed))

    result = people.upsert_person("newcomer", centre)

    assert result.possible_duplicates == [("at-0.6", pytest.approx(0.6)), ("at-0.5", pytest.approx(0.5))]
    assert people.upsert_person("newcomer", centre).possible_duplicates == result.possible_duplicates
    assert people.find_candidates(matcher, centre, 3) == [
        (name, pytest.approx(score), pytest.approx(0.7), score == 1)
        for name, score in (("newcomer", 1), *result.possible_duplicates)
    ]
    assert len(people.find_candidates(matcher, centre, 100)) == 5


def test_added_templates_are_weighted_equally(people):
    photos = [create_similar_template(create_template(0), 0.95, seed, masked=seed == 1) for seed in range(4)]
    people.add("user-17", photos[0])
    first = people.get("user-17")

    assert [people.add("user-17", photo) for photo in photos[1:]] == [False] * 3

    updated, total = people.get("user-17"), sum(photo.vector for photo in photos)
    assert updated.template.vector == pytest.approx(total / np.linalg.norm(total), abs=1e-6)
    assert (updated.key, updated.added, updated.template.masked) == (first.key, first.added, True)


def test_only_one_concurrent_add_of_a_face_succeeds(database_url):
    replicas, start = [People(database_url) for _ in range(6)], threading.Barrier(6)

    def add(index):
        replicas[index].load(MATCHER)
        start.wait()
        try:
            return replicas[index].add(
                f"user-{index}", create_similar_template(create_template(0), 0.9, index)
            )
        except DuplicateError:
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(add, range(6))) == len(replicas[0]) == 1


def test_replica_sees_every_change_immediately(database_url, monkeypatch):
    monkeypatch.setattr("facevouch.recognition.gallery._BLOCK_ROWS", 4)
    writer, reader, rng = People(database_url), People(database_url), np.random.default_rng(0)
    enrolled = {}

    for seed in range(60):
        name = f"user-{rng.integers(14)}"
        if rng.random() < 0.35:
            writer.remove(name)
            enrolled.pop(name, None)
        else:
            writer.add(name, create_template(seed), replace=True)
            enrolled[name] = seed
        if rng.random() < 0.3:  # so that several changes are sometimes read together
            assert all(
                search_names(reader, create_template(seed)) == [name] for name, seed in enrolled.items()
            )

    assert [seed for seed in range(60) if search_names(reader, create_template(seed))] == sorted(
        enrolled.values()
    )


def test_search_during_replacement_finds_person_exactly_once(database_url):
    writer, reader = People(database_url), People(database_url)
    writer.add("user-17", create_template(0))

    with ThreadPoolExecutor(3) as pool:
        changes = pool.submit(
            lambda: [writer.add("user-17", create_template(0), replace=True) for _ in range(25)]
        )
        results = list(pool.map(lambda _: search_names(reader, create_template(0)), range(50)))
        changes.result()

    assert results == [["user-17"]] * 50


def test_rolled_back_add_is_never_matched(people):
    with pytest.raises(KeyError), people.database.begin(exclusive=True) as connection:  # noqa: PT012
        people.add("first", create_template(1), connection=connection)
        people.add("second", create_template(2), connection=connection)
        raise KeyError
    people.add("third", create_template(3))

    assert [search_names(people, create_template(seed)) for seed in (1, 2, 3)] == [[], [], ["third"]]


def test_cache_reloads_after_backup_is_restored(tmp_path):
    people = People(tmp_path / "people.db")
    people.add("first", create_template(1))
    shutil.copy(tmp_path / "people.db", tmp_path / "backup.db")
    people.add("second", create_template(2))
    assert search_names(people, create_template(2)) == ["second"]

    People(tmp_path / "backup.db").add("third", create_template(3))
    (tmp_path / "backup.db").replace(tmp_path / "people.db")

    assert [search_names(people, create_template(seed)) for seed in (1, 2, 3)] == [["first"], [], ["third"]]


def test_search_raises_during_outage_instead_of_using_cache(people, database_url):
    people.add("user-17", create_template(0))
    assert search_names(people, create_template(0)) == ["user-17"]

    with simulate_outage(database_url), pytest.raises(StorageError):
        search_names(people, create_template(0))

    assert search_names(people, create_template(0)) == ["user-17"]


@pytest.mark.parametrize("dimension", [512, 128])
def test_erased_templates_are_absent_from_sqlite_file(tmp_path, dimension):
    people, rng, erased = People(tmp_path / "people.db"), np.random.default_rng(0), []
    for seed in range(200):
        name = f"person-{rng.integers(90):03}-" + "x" * 20
        before = people.get(name)
        erased += [before.template] if before else []
        if before and rng.random() < 0.5:
            people.remove(name)
        else:
            people.add(name, create_template(seed, model="a" * 64, width=dimension), replace=True, force=True)

    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())

    def count_fragments(template):
        return sum(fragment.tobytes() in stored for fragment in template.vector.reshape(-1, 4))

    assert len(erased) > 50
    assert not any(map(count_fragments, erased))
    assert all(count_fragments(person.template) > dimension / 5 for person in people.everyone())


def test_template_of_another_length_is_rejected(people):
    people.add("user-17", create_template(0, model="a" * 64))

    with pytest.raises(TemplateError, match="length"):
        people.add("other", create_template(1, model="a" * 64, width=16))


def test_search_includes_templates_of_accepted_models(people):
    matcher = Matcher(RecognitionCard(name="custom", threshold=0.4), ["c" * 64, "a" * 64])
    people.add("earlier", create_template(0, model="a" * 64))

    assert people.find_matches(matcher, create_template(0, model="c" * 64)) == [("earlier", pytest.approx(1))]
    assert people.count_templates(matcher)["current"] == 1


def test_duplicate_check_uses_custom_recogniser_threshold():
    custom = Matcher(RecognitionCard(name="custom", threshold=0.9), ["c" * 64])
    first = custom.create_template(create_template(0).vector, False)
    second = custom.create_template(create_similar_template(first, 0.8).vector, False)
    people, from_files = People(":memory:"), People("sqlite://")

    assert people.add("first", first)
    assert people.add("second", second)
    from_files.add("first", Template.from_bytes(first.to_bytes()))
    with pytest.raises(DuplicateError):
        from_files.add("second", replace(second, scorer=None))


def test_corrupt_template_fails_searches_until_removed(people):
    people.add("user-17", create_template(0))
    with people.database.begin() as connection:
        connection.execute(text("UPDATE templates SET content = :content"), {"content": b"damaged"})

    with pytest.raises(StorageError, match="'user-17'"):
        search_names(people, create_template(0))

    people.remove("user-17")
    assert search_names(people, create_template(0)) == []
