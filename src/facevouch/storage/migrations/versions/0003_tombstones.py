"""Tombstones of erased names, and the salt of their digests."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Create the `tombstones` table, and the `tombstone_salt` table with its single row."""
    op.create_table("tombstones", sa.Column("digest", sa.LargeBinary, primary_key=True))
    salt_table = op.create_table("tombstone_salt", sa.Column("salt", sa.LargeBinary, nullable=False))
    op.bulk_insert(salt_table, [{"salt": secrets.token_bytes(32)}])
