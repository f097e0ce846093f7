"""Write the database that later releases must open. Run it once for each release that changes the schema.

    python -m tests.storage.stored.write

It holds random vectors and no face. A file that has been released is never written again.
"""

from pathlib import Path
from unittest.mock import patch

from facevouch import People
from facevouch.service.sessions.attempt_evaluator import to_subject_record
from facevouch.service.sessions.options import LinkOptions, TaskOptions
from facevouch.storage.database import VERSION_TABLE, Database
from facevouch.storage.session_repository import SessionRepository
from facevouch.storage.session_state import AttemptOutcome
from tests.storage.templates import create_template

FIXTURE_DIRECTORY = Path(__file__).parent
NAMES = ["user-17", "Zoë/王\n"]
RESULT = {
    "input": None,
    "decision": "live",
    "reasons": [],
    "score": 0.9,
    "threshold": 0.5,
    "model": "made-up",
    "family": None,
}
_CENTURY_SECONDS = 100 * 365 * 86_400


def create_synthetic_template(seed):
    """Return the template of `seed` for a fictitious recogniser, independent of the shipped one."""
    return create_template(seed, model="f" * 64, width=64)


def populate_database(database):
    people, sessions = People(database), SessionRepository(database)
    for seed, name in enumerate([*NAMES, "removed"]):
        people.add(name, create_synthetic_template(seed))
    people.remove("removed")

    def start_attempt(name, task, **options):
        link = LinkOptions(return_url="https://app.example/back", language="fr").model_dump()
        with patch("secrets.token_hex", lambda _: name), patch("secrets.token_urlsafe", lambda _: name):
            _, token = sessions.create_session(
                link, task.model_dump(), lifetime_seconds=_CENTURY_SECONDS, max_attempts=3, **options
            )
        return sessions.acquire_lease(sessions.get_by_token(token))

    retry = AttemptOutcome(cost="try", result=RESULT | {"decision": "retry"}, guidance=("too_dark",))
    sessions.finish_attempt(
        start_attempt("by-reference", TaskOptions(), reference=create_synthetic_template(0).to_bytes()), retry
    )
    sessions.finish_attempt(
        start_attempt(
            "by-name", TaskOptions(person=NAMES[0]), subject=to_subject_record(people.get(NAMES[0]))
        ),
        retry,
    )
    passed = AttemptOutcome(cost="try", result=RESULT, template=create_synthetic_template(1).to_bytes())
    for name in ("decided", "deleted"):
        sessions.finish_attempt(start_attempt(name, TaskOptions(keep_template=True)), passed)
    sessions.pop_session("deleted")


if __name__ == "__main__":
    database = Database(":memory:")
    populate_database(database)
    with database.engine.connect() as connection:
        version = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar_one()
        connection.exec_driver_sql("VACUUM INTO ?", (str(FIXTURE_DIRECTORY / f"{version}.db"),))
