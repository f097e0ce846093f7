"""People, their templates, and the log of changes to them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_KEY_TYPE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    """Create the `people`, `templates` and `people_changes` tables."""
    op.create_table(
        "people",
        sa.Column("id", _KEY_TYPE, primary_key=True, autoincrement=False),
        sa.Column("name_hash", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("name", sa.LargeBinary, nullable=False),
        sa.Column("weight", sa.Float, nullable=False),
        sa.Column("added", sa.BigInteger, nullable=False),
        sa.Column("change", _KEY_TYPE, nullable=False, unique=True),
    )
    op.create_table(
        "templates",
        sa.Column("person", _KEY_TYPE, primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "people_changes",
        sa.Column("number", _KEY_TYPE, primary_key=True, autoincrement=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sa.Column("person", _KEY_TYPE, nullable=False),
    )
