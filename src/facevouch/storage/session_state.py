"""The stored state of one session, and its transitions. Times are Unix seconds on the database's clock."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from sqlalchemy import Connection

RESULT_RETENTION_SECONDS = 900  # how long after the token expires the backend can still read the result
LINK_RETENTION_SECONDS = 7 * 86_400  # how long after that expiry the link still redirects to `return_url`
FREE_INTERRUPTIONS = 3  # each reveals a new random challenge, so their number must be limited

Status = Literal["pending", "decided", "exhausted", "expired"]
Record = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptOutcome:
    """The outcome of one attempt."""

    cost: Literal["nothing", "interruption", "try", "session"] = "nothing"
    guidance: tuple[str, ...] = ()
    result: Record | None = None  # a verdict's `to_dict()`
    recording_hash: bytes | None = None  # SHA-256 of an upload, to detect a retransmission
    subject: Record | None = None  # `name` and `key` of the enrolled person whom the result identifies
    write_enrolment: Callable[[Connection], Record] | None = (
        None  # runs in the transaction that stores the result
    )
    picture: bytes | None = field(default=None, repr=False)
    template: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    """One row of `sessions`. The backend holds its id, and the browser its token, which is stored hashed."""

    token_hash: bytes
    id_hash: bytes | None  # None once the backend can no longer read the session
    status: Status = "pending"
    expires: float
    tries_left: int
    interruptions: int = 0
    lease: bytes | None = None  # a secret of the process that runs the current attempt
    lease_ends: float = 0
    link: Record  # the parameters that the browser may read
    task: Record | None  # the parameters that only the backend may read
    guidance: tuple[str, ...] = ()
    recording_hash: bytes | None = None
    result: Record | None = None  # of the latest attempt that was scored
    enrolment: Record | None = None
    subject: Record | None = None  # `name` and `key` of the enrolled person verified or identified
    reference: bytes | None = field(default=None, repr=False)
    picture: bytes | None = field(default=None, repr=False)
    template: bytes | None = field(default=None, repr=False)
    origin: Record | None = None  # for its events: the session's `id`, and the `key` that created it
    decided_at: float | None = None
    # These two are not stored. They hold as of the transaction that returned the session.
    read_at: float = field(default=0, compare=False)
    retry_after: int = field(default=0, compare=False)  # seconds until `lock_name` is unlocked

    @property
    def lock_name(self) -> str | None:
        """The name under which failed attempts are counted: the person's, or the task's `subject`."""
        task = self.task or {}
        return task.get("person") or task.get("subject")

    @property
    def is_checking(self) -> bool:
        """Whether an attempt is in progress."""
        return self.lease is not None

    @property
    def sweep_at(self) -> float:
        """The time of the next timeout that changes the stored row."""
        if self.status == "pending":
            return max(self.expires, self.lease_ends)
        return self.expires + (RESULT_RETENTION_SECONDS if self.id_hash else LINK_RETENTION_SECONDS)

    @property
    def person_names(self) -> set[str]:
        """Every person's name that the session stores."""
        task, enrolment = self.task or {}, self.enrolment or {}
        names = [
            task.get("person"),
            task.get("enroll"),
            task.get("subject"),
            (self.result or {}).get("person"),
        ]
        matches = enrolment.get("matches", []) + enrolment.get("possible_duplicates", [])
        names += [match["person"] for match in matches]
        if self.subject:
            names.append(self.subject["name"])
        return {name for name in names if name}

    def apply_timeouts(self, now: float) -> Self:
        """Return the state at time `now`. An attempt in progress may outlast the token."""
        session = self if now < self.lease_ends else replace(self, lease=None, lease_ends=0)
        if session.status == "pending" and now >= session.sweep_at:
            session = session.terminate("expired")
        if session.status != "pending" and now >= session.expires + RESULT_RETENTION_SECONDS:
            session = session.strip_to_link()
        return replace(session, read_at=now)

    def apply_outcome(self, outcome: AttemptOutcome) -> Self:
        """Return the state after an attempt that ended with `outcome`."""
        if outcome.cost == "session":
            return self.terminate("expired")
        interruptions, tries_left = self.interruptions, self.tries_left
        if outcome.cost == "interruption":
            interruptions += 1
        if outcome.cost == "try" or (outcome.cost == "interruption" and interruptions > FREE_INTERRUPTIONS):
            tries_left -= 1
        session = replace(
            self,
            lease=None,
            lease_ends=0,
            interruptions=interruptions,
            tries_left=tries_left,
            guidance=outcome.guidance,
            recording_hash=outcome.recording_hash,
            result=outcome.result or self.result,
        )
        if outcome.result and outcome.result["decision"] != "retry":
            return replace(
                session.terminate("decided"),
                decided_at=self.read_at,
                subject=outcome.subject or self.subject,
                picture=outcome.picture,
                template=outcome.template,
            )
        return session if session.tries_left else session.terminate("exhausted")

    def terminate(self, status: Status) -> Self:
        """Return the session in the terminal `status`, without its reference template and lease."""
        return replace(self, status=status, reference=None, lease=None, lease_ends=0)

    def strip_to_link(self) -> Self:
        """Return only the fields that an ended link needs. An allowlist, so a new field is dropped too."""
        return type(self)(
            token_hash=self.token_hash,
            id_hash=None,
            status="expired" if self.status == "pending" else self.status,
            expires=self.expires,
            tries_left=self.tries_left,
            link=self.link,
            task=None,
        )

    def redact(self) -> Self:
        """Return the session expired and without personal data, but still readable by its id."""
        return replace(self.strip_to_link(), status="expired", id_hash=self.id_hash)
