"""Events, locks, API keys and idempotent responses; a person's metadata and expiry."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Create four tables, and add nullable columns to `people`, `templates` and `sessions`."""
    op.add_column("people", sa.Column("expires", sa.BigInteger))
    op.create_index("ix_people_expires", "people", ["expires"])
    op.add_column("templates", sa.Column("metadata", sa.LargeBinary))
    op.add_column("sessions", sa.Column("origin", sa.JSON))
    op.add_column("sessions", sa.Column("decided_at", sa.Double))
    op.add_column("sessions", sa.Column("lock_hash", sa.LargeBinary))
    op.create_index("ix_sessions_lock_hash", "sessions", ["lock_hash"])
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("person", sa.LargeBinary),
        sa.Column("person_hash", sa.LargeBinary),
        sa.Column("subject", sa.LargeBinary),
        sa.Column("subject_hash", sa.LargeBinary),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("webhook_due", sa.Double, index=True),
        sa.Column("webhook_attempts", sa.Integer, nullable=False),
        sa.Index("ix_events_person_hash", "person_hash", "id"),
        sa.Index("ix_events_subject_hash", "subject_hash", "id"),
        sqlite_autoincrement=True,  # or the ids of purged events would be reused
    )
    op.create_table(
        "locks",
        sa.Column("name_hash", sa.LargeBinary, primary_key=True),
        sa.Column("failure_count", sa.Integer, nullable=False),
        sa.Column("assurance", sa.Integer, nullable=False),
        sa.Column("locked_until", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("secret_hash", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("scopes", sa.JSON, nullable=False),
        sa.Column("added", sa.Double, nullable=False),
    )
    op.create_table(
        "idempotent_responses",
        sa.Column("key_hash", sa.LargeBinary, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("status", sa.Integer),
        sa.Column("body", sa.JSON),
        sa.Column("name_hashes", sa.Text),
    )
