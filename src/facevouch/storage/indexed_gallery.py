"""A gallery that stays in PostgreSQL.

The index only proposes candidates. Their templates are read from `templates` in the search's transaction and
scored as in memory, so an index can cause a miss, but never a wrong score or a removed person.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from sqlalchemy import ColumnElement, Connection, Float, bindparam, cast, func, select, union_all

from facevouch.recognition.encoded_templates import EncodedTemplates
from facevouch.recognition.gallery import BaseGallery, CandidateScores, Query, hash_keys
from facevouch.recognition.gallery_set import BaseGallerySet
from facevouch.recognition.non_mated_scores import NonMatedScores
from facevouch.recognition.scoring import MAX_FPIR
from facevouch.recognition.template import Template
from facevouch.storage.change_log import Change, get_change, select_changed_keys, select_templates
from facevouch.storage.index_tables import (
    IndexSpec,
    IndexState,
    SignatureType,
    format_signatures,
    get_index_table,
    is_any_of,
    to_key_array,
)
from facevouch.storage.tables import changes

# The sizes of HNSW's candidate list (`hnsw.ef_search`). The second is the most that pgvector allows.
NARROW_SEARCH_WIDTH, WIDE_SEARCH_WIDTH = 100, 1000
_EARLY_EXIT_MARGIN = 0.05  # false matches seldom exceed their threshold by this
_MIN_CANDIDATE_COUNT = 24
_CANDIDATES_PER_RESULT = 4  # signatures only approximate the order of the scores


@dataclass(slots=True)
class GallerySummary:
    """What a process remembers of an indexed gallery between searches. It holds no template."""

    change: Change = field(default_factory=Change)  # the other fields are valid at this change
    dimension: int | None = None
    estimates: dict[object, NonMatedScores] = field(default_factory=dict)

    def advance(self, connection: Connection, latest_change: Change) -> "GallerySummary":
        """Return the summary at `latest_change`, which is empty unless people were only added since."""
        if latest_change == self.change:
            return self
        updates = select(changes).where(
            changes.c.number > self.change.number, changes.c.person != changes.c.number
        )
        if (
            self.change.number
            and get_change(connection, self.change.number) == self.change
            and not connection.scalar(select(updates.exists()))
        ):
            return GallerySummary(latest_change, self.dimension, dict(self.estimates))
        return GallerySummary(latest_change)


class Backlog:
    """The changes that the index `name`, in `state`, lacks in `connection`, up to `latest_change`.

    Attributes:
        keys: The people whose rows in the index may be outdated.
        templates: The templates of those who are still enrolled, by key.
        counts: The number of enrolled people, by tag.
    """

    def __init__(self, connection: Connection, name: str, state: IndexState, latest_change: Change) -> None:
        self.keys: list[int] = []
        self.templates: dict[int, Template] = {}
        self.counts = Counter(state.counts)
        if state.change != latest_change:
            table = get_index_table(name)
            self.keys = select_changed_keys(connection, state.change.number, latest_change.number)
            self.templates = select_templates(connection, self.keys)
            indexed_tags = select(table.c.tag).where(is_any_of(table.c.person, self.keys))
            self.counts.subtract(connection.scalars(indexed_tags))
            self.counts.update(template.model for template in self.templates.values())


class IndexedGallery(BaseGallery):
    """The people of the index `spec` and of its `backlog`, for the duration of one transaction."""

    def __init__(
        self, connection: Connection, spec: IndexSpec, backlog: Backlog, summary: GallerySummary
    ) -> None:
        super().__init__(spec.matcher)
        self._connection, self._tags, self._backlog, self._summary = connection, spec.tags, backlog, summary
        self._table = get_index_table(spec.name)
        self._unindexed = {key: item for key, item in backlog.templates.items() if item.model in spec.tags}

    def __len__(self) -> int:
        return sum(self._backlog.counts[tag] for tag in self._tags)

    @property
    def dimension(self) -> int | None:
        if self._summary.dimension is None and len(self):
            query = select(self._table.c.person).where(self._is_indexed).limit(1)
            keys = list(self._unindexed)[:1] or self._connection.scalars(query).all()
            self._summary.dimension = self._read_templates(keys).directions.shape[1]
        return self._summary.dimension

    @property
    def mapped_count(self) -> int:
        return sum(self._backlog.counts[tag] for tag in self.matcher.mapped_tags if tag in self._tags)

    @property
    def _estimate_cache(self) -> dict[object, NonMatedScores]:
        return self._summary.estimates

    @cached_property
    def _is_indexed(self) -> ColumnElement[bool]:
        """The condition that a row is up to date, and belongs to this gallery."""
        return self._table.c.tag.in_(self._tags) & ~is_any_of(self._table.c.person, self._backlog.keys)

    def _score_candidates(
        self, probe: EncodedTemplates, query: Query, thresholds: np.ndarray
    ) -> CandidateScores:
        """Search narrowly, and then widely unless that finds a clear mate. Duplicate checks are wide."""
        (signature,) = format_signatures(probe.directions)
        width = WIDE_SEARCH_WIDTH if query.is_duplicate_check else NARROW_SEARCH_WIDTH
        result_count, candidates = query.nearest_count, dict(self._unindexed)
        while True:
            limit = min(max(_MIN_CANDIDATE_COUNT, _CANDIDATES_PER_RESULT * result_count), len(self))
            keys = self._search_index(signature, limit, width)
            candidates |= select_templates(self._connection, [key for key in keys if key not in candidates])
            encoded = self.matcher.encode_templates(list(candidates.values()))
            scores = encoded.score_one(self.matcher, probe)
            margins = scores - thresholds[encoded.masked.astype(int)]
            match_count = int((margins >= 0).sum())
            if len(keys) == limit < min(_CANDIDATES_PER_RESULT * match_count, len(self)):
                result_count = 2 * match_count
            elif width == WIDE_SEARCH_WIDTH or self._has_clear_mate(scores, margins):
                return CandidateScores(list(candidates), scores, encoded.masked)
            width = WIDE_SEARCH_WIDTH

    def _has_clear_mate(self, scores: np.ndarray, margins: np.ndarray) -> bool:
        """Return whether one of `scores` (N,), with `margins` over their thresholds, is clearly mated.

        It need not match: the search threshold follows the worst group, and can be far above what the
        non-mated scores of this gallery reach.
        """
        if margins.max() >= _EARLY_EXIT_MARGIN:
            return True
        non_mated = self._estimate_non_mated_scores()
        return non_mated is not None and scores.max() >= non_mated.estimate_threshold(
            self.matcher.get_threshold(0), MAX_FPIR / len(self)
        )

    def _search_index(self, signature: str, limit: int, width: int) -> Sequence[int]:
        """Return the keys of about the `limit` nearest rows to `signature`."""
        table, connection = self._table, self._connection
        distance = table.c.signature.op("<~>", return_type=Float)(cast(bindparam("probe"), SignatureType()))
        query = select(table.c.person).where(self._is_indexed).order_by(distance).limit(limit)
        # The planner underestimates the cost of a distance, and might sort the whole table.
        connection.exec_driver_sql(
            f"SET LOCAL hnsw.ef_search = {width}; SET LOCAL hnsw.iterative_scan = relaxed_order; "
            "SET LOCAL enable_sort = off"
        )
        keys = connection.scalars(query, {"probe": signature}).all()
        connection.exec_driver_sql("SET LOCAL enable_sort = DEFAULT")
        if len(keys) < min(limit, len(self) - len(self._unindexed)):
            # The graph reached too few rows, as after a mass removal. Adding 0 forces a full scan.
            keys = connection.scalars(query.order_by(None).order_by(distance + 0), {"probe": signature}).all()
        return keys

    def _read_sample(self, oldest_count: int, sample_size: int) -> EncodedTemplates:
        table, connection = self._table, self._connection
        indexed = select(table.c.person).where(self._is_indexed)
        newer_count = len(self) - oldest_count
        newest_first = union_all(
            indexed.order_by(table.c.person.desc()).limit(newer_count + 1),
            select(func.unnest(to_key_array(list(self._unindexed)))),
        ).subquery()
        last_key = connection.execute(
            select(newest_first).order_by(newest_first.c.person.desc()).offset(newer_count).limit(1)
        ).scalar_one()
        sample = indexed.where(table.c.person <= last_key).order_by(table.c.sample_rank).limit(sample_size)
        keys = np.array([*connection.scalars(sample), *(key for key in self._unindexed if key <= last_key)])
        return self._read_templates(sorted(keys[np.argsort(hash_keys(keys))[:sample_size]].tolist()))

    def _read_templates(self, keys: Sequence[int]) -> EncodedTemplates:
        by_key = select_templates(self._connection, keys)
        return self.matcher.encode_templates([by_key[key] for key in keys])


class IndexedGallerySet(BaseGallerySet[BaseGallery]):
    """`galleries` by tag, in a database of `size` people."""

    def __init__(self, galleries: dict[str, BaseGallery], size: int) -> None:
        super().__init__(galleries)
        self._size = size

    def __len__(self) -> int:
        return self._size
