"""Alembic's environment script. It runs inside the transaction that `Database` began."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
