"""The inputs that have no output row yet. They are kept on disk, so memory does not grow with the batch."""

import json
import sqlite3
from collections.abc import Iterable, Iterator

from facevouch.batch.inputs import BatchInput


class PendingInputs:
    """A multiset of `inputs` in a temporary SQLite database: an input that is listed twice gets two rows."""

    def __init__(self, inputs: Iterable[BatchInput]) -> None:
        self._connection = sqlite3.connect("")  # SQLite deletes this file, even if the process is killed
        # JSON, because SQLite rejects a file name that is not valid UTF-8.
        self._connection.execute("CREATE TABLE pending (input TEXT)")
        self._connection.executemany("INSERT INTO pending VALUES (?)", zip(map(json.dumps, inputs)))
        self._connection.execute("CREATE INDEX pending_input ON pending (input)")

    def __len__(self) -> int:
        return self._connection.execute("SELECT count(*) FROM pending").fetchone()[0]

    def __iter__(self) -> Iterator[BatchInput]:
        for (text,) in self._connection.execute("SELECT input FROM pending ORDER BY rowid"):
            yield BatchInput(*json.loads(text))

    def discard(self, batch_input: BatchInput) -> None:
        """Remove one occurrence of `batch_input`, if there is any."""
        self._connection.execute(
            "DELETE FROM pending WHERE rowid = (SELECT rowid FROM pending WHERE input = ? LIMIT 1)",
            (json.dumps(batch_input),),
        )

    def close(self) -> None:
        self._connection.close()
