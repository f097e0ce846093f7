"""Builds the pgvector search indexes, and applies the change log to them."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from math import ceil

from sqlalchemy import Connection, delete, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from facevouch.concurrency import open_thread_pool
from facevouch.errors import StorageError
from facevouch.progress import track_progress
from facevouch.recognition.gallery import hash_keys
from facevouch.recognition.template import Template
from facevouch.storage.change_log import (
    STREAM_BATCH_SIZE,
    Change,
    get_change,
    get_latest_change,
    select_changed_keys,
    select_templates,
    stream_templates,
)
from facevouch.storage.database import Database
from facevouch.storage.index_tables import (
    IndexSpec,
    format_signatures,
    get_index_table,
    is_any_of,
    read_index_states,
    search_indexes,
)
from facevouch.storage.tables import people

MIN_PGVECTOR_VERSION = (0, 8)  # for iterative scans, which skip erased rows
_HNSW_OPTIONS = "m = 24, ef_construction = 128"
_CHANGES_PER_TRANSACTION = 16  # enrolments wait for each of these transactions
_BUILD_KB_PER_PERSON, _MAX_BUILD_KB = 1.5, 1 << 20  # a graph that does not fit is built much more slowly
_BUILDER_LOCK_ID = int.from_bytes(b"fvsearch")


def has_pgvector(connection: Connection) -> bool:
    """Return whether the PostgreSQL server of `connection` offers a pgvector that is new enough."""
    version = connection.scalar(
        text(
            "SELECT coalesce(installed_version, default_version) FROM pg_available_extensions "
            "WHERE name = 'vector'"
        )
    )
    return tuple(map(int, re.findall(r"\d+", version or ""))) >= MIN_PGVECTOR_VERSION


def build_index(database: Database, spec: IndexSpec, *, is_foreground: bool) -> None:
    """Create the index `spec` unless it exists.

    If `is_foreground`, it shows progress, and waits for another process's build instead of returning.
    The build is one transaction, so an interrupted one leaves nothing. It blocks writers only at its end.
    """
    table = get_index_table(spec.name)
    with database.begin() as connection:
        connection.exec_driver_sql("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0")
        if is_foreground:
            connection.execute(select(func.pg_advisory_xact_lock(_BUILDER_LOCK_ID)))
        elif not connection.scalar(select(func.pg_try_advisory_xact_lock(_BUILDER_LOCK_ID))):
            return
        if spec.name in read_index_states(connection):
            return
        _create_extension(connection)
        search_indexes.create(connection, checkfirst=True)
        table.create(connection)
        # ANALYZE would copy some signatures into pg_statistic, where erasure does not reach.
        connection.exec_driver_sql(f"ALTER TABLE {table.name} ALTER signature SET STATISTICS 0")
        first_change = get_latest_change(connection)
        counts = _copy_people(connection, spec, show_progress=is_foreground)
        _configure_build(connection, counts.total())
        signature_count = sum(counts[tag] for tag in spec.tags)
        with (
            _report_build_progress(database, connection, signature_count) if is_foreground else nullcontext()
        ):
            connection.exec_driver_sql(
                f"CREATE INDEX ON {table.name} USING hnsw (signature bit_hamming_ops) WITH ({_HNSW_OPTIONS})"
            )
        connection.exec_driver_sql(
            f"CREATE INDEX ON {table.name} (sample_rank); CREATE INDEX ON {table.name} (tag); "
            f"ANALYZE {table.name}"
        )
        database.lock_writers(connection)
        # Removals during the build could not see this table.
        changed_keys = select_changed_keys(
            connection, first_change.number, get_latest_change(connection).number
        )
        connection.execute(
            update(table).where(is_any_of(table.c.person, changed_keys)).values(signature=None)
        )
        connection.execute(insert(search_indexes).values(name=spec.name, **_to_state(first_change, counts)))


def apply_changes(database: Database, spec: IndexSpec, last_number: int) -> None:
    """Apply the change log to the index `spec`, if it exists, at least up to the change `last_number`."""
    table = get_index_table(spec.name)
    while True:
        with database.begin(exclusive=True) as connection:
            state = read_index_states(connection).get(spec.name)
            if state is None or state.has_diverged:
                return
            number = min(state.change.number + _CHANGES_PER_TRANSACTION, get_latest_change(connection).number)
            keys = select_changed_keys(connection, state.change.number, number)
            templates = select_templates(connection, keys)
            counts = Counter(state.counts)
            counts.subtract(connection.scalars(select(table.c.tag).where(is_any_of(table.c.person, keys))))
            counts.update(template.model for template in templates.values())
            removed_keys = [key for key in keys if key not in templates]
            connection.execute(delete(table).where(is_any_of(table.c.person, removed_keys)))
            if templates:
                upsert = insert(table)
                changed_columns = {"tag": upsert.excluded.tag, "signature": upsert.excluded.signature}
                rows = [dict(zip(table.c.keys(), row, strict=True)) for row in _to_rows(spec, templates)]
                connection.execute(
                    upsert.on_conflict_do_update(index_elements=["person"], set_=changed_columns), rows
                )
            values = _to_state(get_change(connection, number), counts)
            connection.execute(
                update(search_indexes).where(search_indexes.c.name == spec.name).values(values)
            )
        if number >= last_number or not keys:
            return


def drop_index(database: Database, name: str) -> None:
    """Delete the index `name`, if it exists."""
    with database.begin(exclusive=True) as connection:
        if connection.execute(delete(search_indexes).where(search_indexes.c.name == name)).rowcount:
            get_index_table(name).drop(connection, checkfirst=True)


def _create_extension(connection: Connection) -> None:
    try:
        connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
    except DBAPIError as cause:
        raise StorageError(
            "Cannot enable pgvector in this database.", "Run `CREATE EXTENSION vector` in it as a superuser."
        ) from cause


def _copy_people(connection: Connection, spec: IndexSpec, show_progress: bool) -> Counter[str]:
    """Fill the new table of `spec`, and return the number of its rows by tag."""
    counts = Counter[str]()
    batches = stream_templates(connection)
    if show_progress:
        person_count = connection.execute(select(func.count()).select_from(people)).scalar_one()
        batches = track_progress(batches, "Reading templates", ceil(person_count / STREAM_BATCH_SIZE))
    statement = text(
        f"INSERT INTO {spec.name} SELECT * FROM unnest(CAST(:keys AS bigint[]), CAST(:tags AS text[]), "
        "CAST(:ranks AS bigint[]), CAST(:signatures AS varbit[]))"
    )
    for templates in batches:
        keys, tags, ranks, signatures = map(list, zip(*_to_rows(spec, templates), strict=True))
        connection.execute(statement, {"keys": keys, "tags": tags, "ranks": ranks, "signatures": signatures})
        counts.update(tags)
    return counts


def _configure_build(connection: Connection, person_count: int) -> None:
    """Give the transaction the memory that the graph needs, and let the server notice a killed client."""
    required_kb = min(ceil(_BUILD_KB_PER_PERSON * person_count), _MAX_BUILD_KB)
    allowed_kb = connection.scalar(
        text("SELECT setting FROM pg_settings WHERE name = 'maintenance_work_mem'")
    )
    if required_kb > int(allowed_kb):
        # Parallel workers would need all of it as shared memory, of which a container has 64 MB by default.
        connection.exec_driver_sql(
            f"SET LOCAL maintenance_work_mem = {required_kb}; SET LOCAL max_parallel_maintenance_workers = 0"
        )
    with suppress(DBAPIError), connection.begin_nested():  # not every platform supports it
        connection.exec_driver_sql("SET LOCAL client_connection_check_interval = '5s'")


@contextmanager
def _report_build_progress(database: Database, connection: Connection, row_count: int) -> Iterator[None]:
    """Show how many of `row_count` rows the CREATE INDEX in `connection` has inserted, until exit."""
    has_finished = threading.Event()
    query = text("SELECT tuples_done FROM pg_stat_progress_create_index WHERE pid = :pid").bindparams(
        pid=connection.scalar(select(func.pg_backend_pid()))
    )

    def poll_rows() -> Iterator[int]:
        reported_count = 0
        while not has_finished.wait(1):
            with database.read() as other_connection:
                done_count = max(reported_count, other_connection.scalar(query) or 0)
            yield from range(reported_count, done_count)
            reported_count = done_count

    with open_thread_pool() as pool:
        pool.submit(sum, track_progress(poll_rows(), "Building the index", row_count))
        try:
            yield
        finally:
            has_finished.set()


def _to_rows(spec: IndexSpec, templates: Mapping[int, Template]) -> list[tuple[int, str, int, str | None]]:
    """Return the rows of the table of `spec` for `templates`, which are by key."""
    signatures = {}
    if own := {key: template for key, template in templates.items() if template.model in spec.tags}:
        spec.matcher.require_compatible(*own.values())
        directions = spec.matcher.encode_templates(list(own.values())).directions
        signatures = dict(zip(own, format_signatures(directions), strict=True))
    ranks = hash_keys(list(templates)).tolist()
    return [
        (key, template.model, rank, signatures.get(key))
        for (key, template), rank in zip(templates.items(), ranks, strict=True)
    ]


def _to_state(change: Change, counts: Counter[str]) -> dict[str, object]:
    return {"change": change.number, "stamp": change.stamp, "counts": dict(+counts)}
