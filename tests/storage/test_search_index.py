"""The pgvector index, against the exact search of the same database."""

import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import numpy as np
import pytest
from sqlalchemy import make_url, select

from facevouch import People
from facevouch.card import NEIGHBOURHOODS_FILE, MappingSpec, RecognitionCard
from facevouch.errors import DuplicateError, StorageError, TemplateError
from facevouch.recognition.cohort_normalisation import Cohort
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.template_mapping import TemplateMapping
from facevouch.storage import index_writer
from facevouch.storage.importer import Importer
from facevouch.storage.index_tables import get_index_table, list_index_specs, read_index_states
from facevouch.storage.indexed_gallery import NARROW_SEARCH_WIDTH, WIDE_SEARCH_WIDTH, IndexedGallery
from facevouch.storage.person import Person, insert_people, update_person
from tests.storage.databases import create_empty_database, execute_as_admin
from tests.storage.templates import create_similar_template, create_template

pytestmark = pytest.mark.postgresql

SIZE, TAG, MAPPED_TAG, PREVIOUS_TAG, UNKNOWN_TAG = 128, *(letter * 64 for letter in "abcd")
CENTRE = np.eye(SIZE, dtype="f4")[:1]
PREVIOUS = Matcher(RecognitionCard(name="previous", threshold=0.5), [PREVIOUS_TAG])


def create_matcher(centre=0.5 * CENTRE, threshold=0.2):
    """Return a matcher with a cohort and a mapping, whose `threshold` is so low that a gallery raises it."""
    card = RecognitionCard(
        name="new",
        threshold=threshold,
        template_mapping=MappingSpec(
            models=[MAPPED_TAG], penalties=(0.05, 0.08, 0.11), pair_penalties=(0.1, 0.16, 0.22)
        ),
        hashes={NEIGHBOURHOODS_FILE: centre.tobytes().hex()},
    )
    mapping = TemplateMapping(np.eye(SIZE, dtype="f4")[::-1], np.zeros(SIZE, "f4"))
    return Matcher(card, [TAG], Cohort(CENTRE, centre, np.array([0.05], "f4")), mapping)


MATCHER = create_matcher()


def create_face(seed, tag=TAG, cosine=1.0):
    """Return person `seed`'s template with `tag`, at `cosine` to their mean. Every fifth is masked."""
    vector = create_similar_template(create_template(seed, width=SIZE), cosine, seed).vector
    matcher = PREVIOUS if tag == PREVIOUS_TAG else MATCHER
    template = matcher.create_template(vector[::-1] if tag == MAPPED_TAG else vector, seed % 5 == 4)
    return replace(template, model=tag)


def create_probe(seed, cosine=0.8):
    return replace(create_face(seed, TAG, cosine), equivalents=(create_face(seed, PREVIOUS_TAG, cosine),))


def insert_templates(people, templates_by_name):
    with people.database.begin(exclusive=True) as connection:
        now = datetime.now(UTC)
        insert_people(
            connection, [Person(name, now, item.to_bytes()) for name, item in templates_by_name.items()]
        )


def read_signatures(people):
    """Return the keys that have a signature, for each index."""
    with people.database.read() as connection:
        return [
            set(connection.scalars(select(table.c.person).where(table.c.signature.is_not(None))))
            for table in map(get_index_table, read_index_states(connection))
        ]


def is_indexed(people, *matchers):
    with people.database.read() as connection:
        return people.galleries.index.open(connection, matchers or [MATCHER]) is not None


def search_names(people, seed, matcher=MATCHER):
    return [match.person for match in people.find_matches(matcher, create_face(seed, cosine=0.8))]


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setattr("facevouch.storage.gallery_source.REFRESH_INTERVAL_SECONDS", 3600)
    with create_empty_database("postgresql", None) as url:
        yield url


@pytest.fixture
def people(url):
    with People(url) as people:
        insert_templates(people, {f"user-{seed}": create_face(seed) for seed in range(80)})
        yield people


def test_results_equal_the_exact_search_after_any_changes(url, monkeypatch):
    monkeypatch.setattr("facevouch.recognition.gallery._MAX_SAMPLE_SIZE", 40)
    rng, tags = np.random.default_rng(0), [TAG, TAG, TAG, MAPPED_TAG, PREVIOUS_TAG, UNKNOWN_TAG]
    indexed, exact = People(url), People(url, exact_search=True)
    insert_templates(exact, {f"user-{seed}": create_face(seed, tags[seed % 6]) for seed in range(150)})
    indexed.update_index(MATCHER, PREVIOUS)

    for step in range(40):
        seed, action = int(rng.integers(200)), rng.random()
        name, template = f"user-{seed}", create_face(seed, str(rng.choice(tags)), 0.9)
        if (person := exact.get(name)) is None:
            insert_templates(exact, {name: template})
        elif action < 0.5:
            exact.remove(name)
        else:
            with exact.database.begin(exclusive=True) as connection:
                update_person(connection, replace(person, content=template.to_bytes()))
        if step % 13 == 12:
            indexed.update_index(MATCHER, PREVIOUS)

        assert indexed.count_templates(MATCHER, PREVIOUS) == exact.count_templates(MATCHER, PREVIOUS)
        assert indexed.compute_statistics(MATCHER) == exact.compute_statistics(MATCHER)
        for probe in (create_probe(seed), create_probe(step)):
            assert indexed.find_candidates(MATCHER, probe, 2) == [
                pytest.approx(tuple(candidate), abs=1e-5)
                for candidate in exact.find_candidates(MATCHER, probe, 2)
            ]

    assert exact.compute_statistics(MATCHER).pair_thresholds[0] > MATCHER.get_threshold(0)
    assert not indexed.galleries.cache.matchers


def test_duplicate_checks_use_the_index(url):
    with People(url) as people:
        people.update_index(MATCHER)
        for seed in range(8):
            people.add(f"user-{seed}", create_face(seed), force=True)
            people.update_index(MATCHER)

        with pytest.raises(DuplicateError, match="user-3"):
            people.add("other", create_face(3, cosine=0.8))
        with pytest.raises(TemplateError, match="length"):
            people.add("other", create_template(0, model=TAG, width=16))
        assert not people.add("user-3", create_face(3, cosine=0.9))
        assert not people.galleries.cache.matchers


def test_every_match_is_returned_even_beyond_the_first_candidates(people):
    insert_templates(people, {f"other-{seed}": create_face(seed) for seed in range(100, 1400)})
    insert_templates(
        people, {f"twin-{n}": create_similar_template(create_face(0), 0.99, n) for n in range(40)}
    )
    people.update_index(MATCHER)

    assert len(people.find_matches(MATCHER, create_face(0))) == 41
    assert people.find_best_candidate(MATCHER, create_face(0)).is_ambiguous


@pytest.fixture
def widths(monkeypatch):
    """The width of each index search."""
    search_index, widths = IndexedGallery._search_index, []

    def record_width(gallery, signature, limit, width):
        widths.append(width)
        return search_index(gallery, signature, limit, width)

    monkeypatch.setattr(IndexedGallery, "_search_index", record_width)
    return widths


def test_search_without_a_clear_match_is_repeated_widely(people, widths):
    people.update_index(MATCHER)

    assert (search_names(people, 0), search_names(people, 500)) == (["user-0"], [])
    assert widths == [NARROW_SEARCH_WIDTH, NARROW_SEARCH_WIDTH, WIDE_SEARCH_WIDTH]


def test_clear_mate_under_the_search_threshold_needs_no_wide_search(people, widths):
    matcher = create_matcher(threshold=0.9)
    people.update_index(matcher)
    probe = matcher.create_template(create_face(0, cosine=0.8).vector, False)
    (candidate,) = people.find_candidates(matcher, probe, 1)

    assert (candidate.person, candidate.is_match, widths) == ("user-0", False, [NARROW_SEARCH_WIDTH])


def test_removal_and_expiry_erase_the_signature_from_every_index(people, url):
    people.update_index(create_matcher(-0.5 * CENTRE))
    people.update_index(MATCHER)
    keys = {people.get(f"user-{seed}").key for seed in range(3)}
    assert [keys <= signed for signed in read_signatures(people)] == [True, True]

    with People(url, exact_search=True) as other:
        other.remove("user-0")
        other.add("user-1", create_face(900), replace=True, force=True)
        with other.database.begin(exclusive=True) as connection:
            update_person(connection, replace(other.get("user-2"), expires=datetime.now(UTC) - timedelta(1)))

    assert [search_names(people, seed) for seed in (0, 1, 2, 900)] == [[], [], [], ["user-1"]]
    assert [keys & signed for signed in read_signatures(people)] == [set(), set()]


def test_changes_during_a_build_are_not_blocked_or_lost(people, monkeypatch):
    configure_build, key = index_writer._configure_build, people.get("user-0").key

    def change_people(*arguments):
        people.remove("user-0")
        insert_templates(people, {"new": create_face(900)})
        configure_build(*arguments)

    monkeypatch.setattr(index_writer, "_configure_build", change_people)
    index_writer.build_index(people.database, *list_index_specs([MATCHER]), is_foreground=True)

    assert key not in read_signatures(people)[0]
    assert (search_names(people, 0), search_names(people, 900), is_indexed(people)) == ([], ["new"], True)


def test_another_cohort_gets_its_own_index_and_other_thresholds_do_not(people):
    people.update_index(MATCHER)
    other = create_matcher(-0.5 * CENTRE)

    assert (is_indexed(people, create_matcher(threshold=0.3)), is_indexed(people, other)) == (True, False)
    assert search_names(people, 0, other) == ["user-0"]

    people.update_index(other, prune=True)
    assert (is_indexed(people, MATCHER), is_indexed(people, other)) == (False, True)


@pytest.mark.parametrize("statement", ["stamp = stamp + 1", "change = change + 1"])
def test_index_of_another_history_is_ignored_and_rebuilt(people, statement):
    people.update_index(MATCHER)
    with people.database.begin() as connection:
        connection.exec_driver_sql(f"UPDATE search_indexes SET {statement}")

    assert not is_indexed(people)
    people.update_index(MATCHER)
    assert is_indexed(people)


def test_maintenance_builds_for_a_large_gallery_and_frees_the_cache(people, monkeypatch):
    monkeypatch.setattr("facevouch.storage.search_index._RECHECK_SECONDS", 0)
    monkeypatch.setattr("facevouch.storage.search_index.MIN_INDEXED_SIZE", 81)
    monkeypatch.setattr("facevouch.storage.search_index.MAX_BACKLOG", 1)
    people.load(MATCHER)
    people.galleries.index.maintain()
    assert not is_indexed(people)

    people.add("user-80", create_face(80))
    people.galleries.index.maintain()
    people.galleries._refresh_cache()
    assert (is_indexed(people), people.galleries.cache.matchers) == (True, ())

    insert_templates(people, {f"user-{seed}": create_face(seed) for seed in (81, 82)})
    assert (is_indexed(people), search_names(people, 82)) == (False, ["user-82"])
    people.galleries.index.maintain()
    assert (is_indexed(people), len(read_signatures(people)[0])) == (True, 83)


def test_import_keeps_the_index_up_to_date(people):
    people.update_index(MATCHER)
    batch = [
        Person(f"new-{seed}", datetime.now(UTC), create_face(seed).to_bytes()) for seed in range(100, 140)
    ]

    Importer(people, MATCHER).write_batch(batch)

    assert len(read_signatures(people)[0]) == 120


def test_server_without_pgvector_keeps_the_exact_search(people, monkeypatch):
    monkeypatch.setattr(index_writer, "MIN_PGVECTOR_VERSION", (99,))
    monkeypatch.setattr("facevouch.storage.search_index.MIN_INDEXED_SIZE", 1)
    people.load(MATCHER)

    people.galleries.index.maintain()

    assert (search_names(people, 0), read_signatures(people)) == (["user-0"], [])
    with pytest.raises(StorageError, match="lacks pgvector"):
        people.update_index(MATCHER)


def test_role_that_cannot_create_the_extension_keeps_the_exact_search(url, monkeypatch, caplog):
    monkeypatch.setattr("facevouch.storage.search_index.MIN_INDEXED_SIZE", 1)
    role, admin_url = f"facevouch_test_{uuid4().hex}", make_url(url)
    execute_as_admin(f"CREATE ROLE {role} LOGIN; ALTER DATABASE {admin_url.database} OWNER TO {role}")
    with People(admin_url.set(username=role)) as people:
        people.add("user-0", create_face(0))

        people.galleries.index.maintain()

        assert "CREATE EXTENSION vector" in caplog.text
        assert search_names(people, 0) == ["user-0"]
        with People(url) as admin, admin.database.begin() as connection:
            connection.exec_driver_sql("CREATE EXTENSION vector")
        people.update_index(MATCHER)
        assert is_indexed(people)


def test_running_process_switches_to_the_index_in_the_background(people, monkeypatch):
    monkeypatch.setattr("facevouch.storage.gallery_source.REFRESH_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr("facevouch.storage.search_index.MIN_INDEXED_SIZE", 80)
    has_cleared, clear = threading.Event(), people.galleries.cache.clear

    def clear_and_notify():
        clear()
        has_cleared.set()

    monkeypatch.setattr(people.galleries.cache, "clear", clear_and_notify)

    assert search_names(people, 0) == ["user-0"]
    assert has_cleared.wait(60)
    assert (search_names(people, 0), people.galleries.cache.matchers) == (["user-0"], ())
