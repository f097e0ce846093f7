"""Alembic's revisions. Each is named NUMBER_subject.py, and is immutable once released."""
