"""A verifier matches the templates of previous recognisers, and replaces them after a challenge."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from facevouch import People, Template, Verifier
from facevouch.card import DEFAULT_RECOGNITION, TEMPLATE_MAPPING_FILE, MappingSpec, read_card, write_card
from facevouch.errors import DuplicateError, PersonError, RecogniserError, StorageError
from facevouch.files import compute_sha256
from facevouch.pipeline.measurement import Pipeline
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.enrolment import compute_update_threshold
from facevouch.recognition.template_mapping import TemplateMapping
from tests.recognition.people import write_foreign_model
from tests.storage.templates import create_template, create_template_with_score
from tests.support import load_impostor_portrait, make_timestamp_kwargs

MAPPED_TAG, PENALTY = "a" * 64, 0.0625


@pytest.fixture(scope="module")
def foreign_model(tmp_path_factory):
    return write_foreign_model(tmp_path_factory.mktemp("foreign"))


@pytest.fixture(scope="module")
def subject_template(verifier, portrait):
    return verifier.enroll(portrait)


@pytest.fixture(scope="module")
def mapping_verifier(tmp_path_factory, zero_threshold_model, subject_template):
    """The shipped recogniser, with a mapping that negates a vector."""
    directory = shutil.copytree(DEFAULT_RECOGNITION, tmp_path_factory.mktemp("mapping") / "model")
    size = len(subject_template.vector)
    TemplateMapping(-np.eye(size), np.zeros(size)).save(directory / TEMPLATE_MAPPING_FILE)
    card = read_card(directory)
    hashes = card.hashes | {TEMPLATE_MAPPING_FILE: compute_sha256(directory / TEMPLATE_MAPPING_FILE)}
    spec = MappingSpec(models=[MAPPED_TAG], penalties=[PENALTY] * 3, pair_penalties=[2 * PENALTY] * 3)
    write_card(directory, card.model_copy(update={"hashes": hashes, "template_mapping": spec}))
    return Verifier(zero_threshold_model, directory)


@pytest.fixture(scope="module")
def custom_verifier(zero_threshold_model, foreign_model):
    return Verifier(zero_threshold_model, foreign_model)


@pytest.fixture(scope="module")
def measured_probe(zero_threshold_verifier, subject_frames):
    return zero_threshold_verifier.measure(subject_frames, **make_timestamp_kwargs(subject_frames))


@pytest.fixture
def run_capture(measured_probe, monkeypatch):
    """Return the verdict of a capture whose attempt ends with `measured_probe`."""
    probe, measurements = measured_probe
    monkeypatch.setattr("facevouch.capture.capture.Capture", lambda *arguments, **_: arguments[2])
    monkeypatch.setattr(Verifier, "load", lambda _: None)

    def run(verifier, *arguments, challenge=True, **options):
        liveness = replace(measurements, has_verified_rotation=challenge)
        monkeypatch.setattr(Pipeline, "measure_liveness", lambda *_: liveness)
        return verifier.capture(*arguments, **options)(probe)

    return run


@pytest.fixture(params=["mapped", "previous"])
def change(request):
    """Return a verifier, and a function that converts a shipped template to one that is outdated for it."""
    if request.param == "mapped":
        return request.getfixturevalue("mapping_verifier"), lambda new: Template(
            -new.vector, new.masked, MAPPED_TAG
        )
    return request.getfixturevalue("custom_verifier"), lambda new: Template.from_bytes(new.to_bytes())


def create_people(verifier, template):
    people = People(":memory:")
    people.load(*verifier.recognisers)
    people.add("alice", template)
    return people


def test_outdated_template_is_compared_searched_and_found_as_a_duplicate(change, portrait, subject_template):
    verifier, to_outdated = change
    people = create_people(verifier, outdated := to_outdated(subject_template))
    expected_score = pytest.approx(1 - PENALTY * (outdated.model == MAPPED_TAG), abs=1e-3)

    comparison = verifier.compare(portrait, outdated.to_bytes())

    assert (comparison.score, comparison.threshold) == (
        expected_score,
        read_card(DEFAULT_RECOGNITION).threshold,
    )
    assert verifier.compare(outdated, load_impostor_portrait()).decision == "mismatch"
    assert verifier.search(portrait, people) == [("alice", expected_score)]
    assert verifier.enroll(outdated).model == outdated.model
    with pytest.raises(DuplicateError, match="already enrolled as 'alice'"):
        people.add("bob", verifier.enroll(portrait))


@pytest.mark.parametrize("person", [None, "alice"])
def test_capture_replaces_an_outdated_template_only_after_a_challenge(
    change, subject_template, run_capture, person
):
    verifier, to_outdated = change
    people = create_people(verifier, outdated := to_outdated(subject_template))

    passive = run_capture(verifier, people=people, person=person, challenge=False)
    assert (passive.decision, people.get("alice").content) == ("accept", outdated.to_bytes())
    with pytest.raises(DuplicateError):
        people.add("bob", passive.template)

    verdict = run_capture(verifier, people=people, person=person)
    assert (verdict.decision, verdict.template.model) == ("accept", verifier.embedder.model)
    assert people.get("alice").content == verdict.template.to_bytes()
    again = run_capture(verifier, people=people, person=person)
    assert (again.match.score, again.upgrade) == (pytest.approx(1, abs=0.02), None)


def test_narrow_match_does_not_replace_an_outdated_template(
    change, subject_template, run_capture, zero_threshold_verifier
):
    probe_template = run_capture(zero_threshold_verifier, subject_template).template
    score = compute_update_threshold(zero_threshold_verifier.match_threshold) - 0.03
    changed_verifier, to_outdated = change

    verdict = run_capture(changed_verifier, to_outdated(create_template_with_score(probe_template, score)))

    assert (verdict.decision, verdict.upgrade) == ("accept", None)


@pytest.mark.parametrize("is_reference_masked", [False, True])
def test_masked_probe_replaces_only_a_masked_template(
    change, subject_template, run_capture, monkeypatch, is_reference_masked
):
    (verifier, to_outdated), embed = change, Embedder.embed

    def embed_as_masked(embedder, images, faces, **options):
        is_masked = np.full(len(faces), embedder.card.name != "foreign")  # which has no mask classifier
        return replace(embed(embedder, images, faces, **options), masked=is_masked)

    monkeypatch.setattr(Embedder, "embed", embed_as_masked)

    verdict = run_capture(verifier, to_outdated(replace(subject_template, masked=is_reference_masked)))

    assert (verdict.decision, verdict.upgrade is not None) == ("accept", is_reference_masked)


def test_verdict_stands_if_the_upgrade_cannot_be_stored(
    custom_verifier, subject_template, run_capture, monkeypatch
):
    people = create_people(custom_verifier, subject_template)

    def raise_storage_error(*_):
        raise StorageError("The database is locked.")

    monkeypatch.setattr(people, "upgrade_template", raise_storage_error)

    assert run_capture(custom_verifier, people=people).person == "alice"


def test_previous_recogniser_is_named_by_argument_or_variable(
    verifier, custom_verifier, foreign_model, portrait, monkeypatch
):
    template = Template.from_bytes(custom_verifier.enroll(portrait).to_bytes())
    people = create_people(custom_verifier, template)

    for operation in (
        lambda: verifier.compare(portrait, template),
        lambda: verifier.search(portrait, people),
        lambda: verifier.capture(people=people, person="alice"),
    ):
        with pytest.raises(RecogniserError, match=r"(?i)enroll the (person|people) again"):
            operation()
    with pytest.raises(PersonError):
        verifier.capture(people=people, person="bob")

    assert Verifier(previous_recognition=foreign_model).compare(portrait, template).model == "foreign"
    monkeypatch.setenv("FACEVOUCH_PREVIOUS_RECOGNITION", str(foreign_model))
    people.add("unusable", create_template(0, model="f" * 64))
    assert Verifier().search(portrait, people) == [("alice", pytest.approx(1))]
