"""The service's sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Create the `sessions` table."""
    op.create_table(
        "sessions",
        sa.Column("token_hash", sa.LargeBinary, primary_key=True),
        sa.Column("id_hash", sa.LargeBinary, unique=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("sweep_at", sa.Double, nullable=False, index=True),
        sa.Column("tries_left", sa.Integer, nullable=False),
        sa.Column("interruptions", sa.Integer, nullable=False),
        sa.Column("lease", sa.LargeBinary),
        sa.Column("lease_ends", sa.Double, nullable=False),
        sa.Column("link", sa.JSON, nullable=False),
        sa.Column("task", sa.JSON),
        sa.Column("guidance", sa.JSON, nullable=False),
        sa.Column("recording_hash", sa.LargeBinary),
        sa.Column("result", sa.JSON),
        sa.Column("enrolment", sa.JSON),
        sa.Column("subject", sa.JSON),
        sa.Column("reference", sa.LargeBinary),
        sa.Column("picture", sa.LargeBinary),
        sa.Column("template", sa.LargeBinary),
    )
