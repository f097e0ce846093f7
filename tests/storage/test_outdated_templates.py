"""A database with the templates of several recognisers, which are stub matchers here."""

from dataclasses import replace

import numpy as np
import pytest

from facevouch import People, Template
from facevouch.card import MappingSpec, RecognitionCard
from facevouch.decision import TemplateUpgrade
from facevouch.errors import DataError, DuplicateError, TemplateError
from facevouch.recognition.enrolment import merge_templates
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.template_mapping import TemplateMapping
from facevouch.storage.export_file import write_export
from facevouch.storage.importer import Importer
from tests.storage.templates import create_similar_template, create_template

SIZE, MAPPED_TAG, UNKNOWN_TAG = 128, "a" * 64, "f" * 64
PENALTIES, PAIR_PENALTIES = (0.05, 0.08, -0.02), (0.1, 0.13, 0.2)
REVERSAL = np.eye(SIZE + 1, SIZE, dtype="f4")[::-1]  # the earlier model has one more dimension
MATCHER = Matcher(
    RecognitionCard(
        name="new",
        threshold=0.4,
        template_mapping=MappingSpec(models=[MAPPED_TAG], penalties=PENALTIES, pair_penalties=PAIR_PENALTIES),
    ),
    ["b" * 64],
    mapping=TemplateMapping(REVERSAL, np.zeros(SIZE, "f4")),
)
PREVIOUS = Matcher(RecognitionCard(name="previous", threshold=0.7), ["c" * 64])


def create_face(seed, cosine=1.0, masked=False):
    """Return a template of person `seed`, at `cosine` to their mean, with its equivalent by `PREVIOUS`."""
    current, previous = (
        matcher.create_template(
            create_similar_template(create_template(seed, width=width), cosine).vector, masked
        )
        for matcher, width in ((MATCHER, SIZE), (PREVIOUS, 96))
    )
    return replace(current, equivalents=(previous,))


def to_mapped(template):
    return Template(REVERSAL @ template.vector, template.masked, MAPPED_TAG)


@pytest.fixture
def people(database_url):
    with People(database_url) as people:
        people.load(MATCHER)
        people.add("current", create_face(0))
        people.add("mapped", to_mapped(create_face(1)))
        people.add("previous", create_face(2).equivalents[0])
        people.add("unusable", create_template(3, model=UNKNOWN_TAG))
        yield people


@pytest.mark.parametrize(("first_masked", "second_masked"), [(False, False), (True, False), (True, True)])
def test_penalty_depends_on_the_numbers_of_masks_and_mapped_templates(first_masked, second_masked):
    first, second = create_face(0, masked=first_masked), create_face(0, 0.8, second_masked)
    people, mask_count = People(":memory:"), first_masked + second_masked
    one, both = PENALTIES[mask_count], PAIR_PENALTIES[mask_count]
    people.load(MATCHER)
    people.add("user-17", to_mapped(first))

    scores = MATCHER.score_templates([first, to_mapped(first)], [second, to_mapped(second)])

    np.testing.assert_allclose(scores, 0.8 - np.array([[0, one], [one, both]]), atol=1e-5)
    found = [people.find_matches(MATCHER, probe)[0].score for probe in (second, to_mapped(second))]
    assert found == pytest.approx(scores[1], abs=1e-5)


def test_mapped_template_of_another_length_is_rejected():
    with pytest.raises(TemplateError, match="length"):
        MATCHER.score(create_face(0), create_template(0, model=MAPPED_TAG, width=SIZE))


def test_search_covers_every_recogniser_at_its_own_threshold(people):
    stored = [person.content for person in people.everyone()]

    def search(cosine):
        return [
            [match.person for match in people.find_matches(MATCHER, create_face(n, cosine))] for n in range(4)
        ]

    assert search(0.9) == [["current"], ["mapped"], ["previous"], []]
    assert search(0.6) == [["current"], ["mapped"], [], []]
    assert search(0.43) == [["current"], [], [], []]
    assert people.count_templates(MATCHER, PREVIOUS) == {"current": 1, "outdated": 2, "unusable": 1}
    assert people.count_templates(MATCHER) == {"current": 1, "outdated": 1, "unusable": 2}
    assert [person.content for person in people.everyone()] == stored
    assert all(map(people.remove, list(people)))
    assert search(0.9) == [[]] * 4


def test_runner_up_of_another_recogniser_is_compared_by_its_threshold(people):
    probe = replace(create_face(0, 0.6), equivalents=create_face(2, 0.62).equivalents)

    candidate = people.find_best_candidate(MATCHER, probe)

    assert (candidate.person.name, candidate.is_ambiguous) == ("current", False)


def test_cache_reloads_when_another_recogniser_takes_over_a_tag(people):
    earlier = Matcher(RecognitionCard(name="earlier", threshold=0.4), [MAPPED_TAG])

    for _ in range(2):
        assert people.find_matches(earlier, to_mapped(create_face(1))) == [("mapped", pytest.approx(1))]
        assert people.find_matches(MATCHER, create_face(1)) == [("mapped", pytest.approx(1 - PENALTIES[0]))]


@pytest.mark.parametrize(("name", "seed", "low_cosine"), [("mapped", 1, 0.58), ("previous", 2, 0.75)])
def test_added_photo_replaces_an_outdated_template_at_the_update_threshold(people, name, seed, low_cosine):
    before, face = people.get(name), create_face(seed, 0.9)

    with pytest.raises(DuplicateError, match=f"already enrolled as '{name}'"):
        people.add("other", face)
    for rejected in (create_face(9), merge_templates(MATCHER, [face, create_face(seed, low_cosine)], "ab")):
        with pytest.raises(DuplicateError, match=r"another face|adding to it needs"):
            people.add(name, rejected)
    assert people.get(name) == before

    assert not people.add(name, face)
    after = people.get(name)
    assert (after.key, after.model, after.weight) == (before.key, MATCHER.model, pytest.approx(1))
    assert after.template.vector == pytest.approx(face.vector, abs=1e-6)


def test_mapped_vector_never_gets_the_current_tag(people):
    people.add("current", to_mapped(create_face(0, 0.9)))
    people.add("mapped", to_mapped(create_face(1, 0.9)))
    merged = merge_templates(MATCHER, [to_mapped(create_face(5, 0.9)), create_face(5)], "ab")

    assert people.get("current").template.vector == pytest.approx(create_face(0).vector, abs=1e-6)
    assert (people.get("mapped").model, people.get("mapped").weight > 1.9) == (MAPPED_TAG, True)
    assert merged.vector == pytest.approx(create_face(5).vector, abs=1e-6)


def test_person_with_an_unusable_template_can_be_enrolled_again(people):
    with pytest.raises(DuplicateError, match="enroll them again"):
        people.add("unusable", create_face(3))

    people.add("unusable", create_face(3), replace=True)

    assert people.find_matches(MATCHER, create_face(3)) == [("unusable", pytest.approx(1))]


def test_upgrade_applies_only_to_the_template_that_was_verified(people, database_url):
    upgrade, replica = TemplateUpgrade(people.get("mapped").template, create_face(1)), People(database_url)
    key = people.get("mapped").key
    replica.load(MATCHER)

    assert not people.upgrade_template("previous", upgrade)
    assert people.upgrade_template("mapped", upgrade)
    assert (people.get("mapped").key, people.get("mapped").content) == (key, upgrade.new.to_bytes())
    assert replica.count_templates(MATCHER, PREVIOUS)["current"] == 2
    people.remove("mapped")
    assert not people.upgrade_template("mapped", upgrade)
    assert "mapped" not in people


def test_export_with_several_recognisers_is_imported_unchanged(people, tmp_path):
    write_export(people, path := tmp_path / "people.jsonl")
    importer = Importer(destination := People(":memory:"), MATCHER, previous=[PREVIOUS])

    with pytest.raises(DataError, match=r"Line 4.*--previous-recognition"):
        list(importer.import_export(path))
    results = list(replace(importer, force=True).import_export(path))

    assert {result.result for result in results} == {"added"}
    assert [person.content for person in destination.everyone()] == [
        person.content for person in people.everyone()
    ]


def test_import_of_photos_replaces_outdated_templates(people, tmp_path):
    seeds = {"current": 0, "mapped": 1, "previous": 2, "twin": 2, "unusable": 3}
    (directory := tmp_path / "photos").mkdir()
    for name in seeds:
        (directory / f"{name}.jpg").touch()

    def run_import(force):
        importer = Importer(people, MATCHER, force, previous=[PREVIOUS])
        return [
            item.result
            for item in importer.import_directory(directory, lambda path: create_face(seeds[path.stem], 0.9))
        ]

    assert run_import(force=False) == ["skipped", "upgraded", "upgraded", "refused", "refused"]
    assert run_import(force=True) == ["skipped", "skipped", "skipped", "added", "upgraded"]
    assert people.count_templates(MATCHER)["current"] == 5
