"""Evaluates one attempt according to its session's task. Every call here blocks."""

from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from facevouch.capture.capture import Capture
from facevouch.decision import Comparison, Identification, Verdict, Verification
from facevouch.errors import DuplicateError, PersonError, StorageError
from facevouch.reasons import Reason
from facevouch.recognition.template import Template
from facevouch.service.schemas import to_match_records
from facevouch.service.sessions.attempt_lease import SubjectRemovedError
from facevouch.service.sessions.options import TaskOptions
from facevouch.storage.people import People, Person
from facevouch.storage.session_state import AttemptOutcome, Record, Session
from facevouch.verifier import Verifier


def to_subject_record(person: Person) -> Record:
    """Return the value of `Session.subject` that refers to `person`."""
    return {"name": person.name, "key": person.key}


def _get_enrolled_subject(people: People, subject: Record) -> Person | None:
    """Return None if `subject` was removed, even if their name now belongs to someone else."""
    person = people.get(subject["name"])
    return person if person and person.key == subject["key"] else None


class AttemptEvaluator:
    """Applies `verifier` and `people` to an attempt of `session`.

    Raises:
        SubjectRemovedError: The session's subject is no longer enrolled.
    """

    def __init__(self, verifier: Verifier, people: People, session: Session) -> None:
        self._task = task = TaskOptions.model_validate(session.task)
        self._verifier = verifier.stricter(task.liveness_threshold, task.match_threshold)
        self._people, self._challenge = people, session.link["challenge"]
        self._reference = Template.from_bytes(session.reference) if session.reference else None
        if session.subject:
            if not (person := _get_enrolled_subject(people, session.subject)):
                raise SubjectRemovedError
            self._reference = person.template
            self._verifier = self._verifier.with_gallery_thresholds(people)

    def start_capture(self, is_mirrored: bool) -> Capture:
        """Return a capture for a streamed attempt, which flips its frames if `is_mirrored`."""
        people = self._people if self._task.identify else None
        return self._verifier.capture(
            self._reference, people=people, challenge=self._challenge, mirrored=is_mirrored, start_over=False
        )

    def evaluate_recording(self, media: bytes, deadline: float) -> Verdict:
        """Return the verdict on the video file `media`, decoded before `deadline` (`time.monotonic()`)."""
        if self._reference:
            return self._verifier.verify(media, self._reference, deadline=deadline)
        if self._task.identify:
            return self._verifier.identify(media, self._people, deadline=deadline)
        if self._task.enroll or self._task.keep_template:
            return self._verifier.check_person(media, deadline=deadline)
        return self._verifier.check(media, video=True, deadline=deadline)

    def build_outcome(self, verdict: Verdict) -> AttemptOutcome:
        """Return what to store for `verdict`, including the enrolment that it permits."""
        assert not isinstance(verdict, Comparison)
        task, result = self._task, dict(verdict.to_dict())
        if verdict.decision == "retry":
            if Reason.TOO_FEW_FRAMES in verdict.reasons:
                return AttemptOutcome(guidance=(Reason.TOO_FEW_FRAMES,))
            return AttemptOutcome(cost="try", result=result, guidance=verdict.reasons)
        subject = enrol = None
        if isinstance(verdict, Identification) and verdict.person:
            if not (person := self._people.get(verdict.person)):
                raise SubjectRemovedError
            subject = to_subject_record(person)
        if task.person and isinstance(verdict, Verification) and verdict.upgrade:
            with suppress(StorageError):  # the next sign-in upgrades it instead
                self._people.upgrade_template(task.person, verdict.upgrade)
        if task.enroll and verdict.decision in ("accept", "live") and verdict.template:
            enrol = partial(self._enroll_person, task.enroll, verdict.template)
        return AttemptOutcome(
            cost="try",
            result=result,
            subject=subject,
            write_enrolment=enrol,
            picture=verdict.review_jpeg if task.keep_picture else None,
            template=verdict.template.to_bytes() if task.keep_template and verdict.template else None,
        )

    def _enroll_person(self, name: str, template: Template, connection: Connection) -> Record:
        options = self._task.to_record_arguments()
        try:
            result = self._people.upsert_person(name, template, connection=connection, **options)
        except PersonError as error:  # a duplicate, or an `expires` that has passed
            matches = to_match_records(error.matches if isinstance(error, DuplicateError) else ())
            return {"enrolled": False, "error": error.message, "matches": matches, "possible_duplicates": []}
        duplicates = to_match_records(result.possible_duplicates)
        return {"enrolled": True, "error": None, "matches": [], "possible_duplicates": duplicates}
