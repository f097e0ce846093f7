"""Lists the duplicates among the people who are already enrolled."""

from collections.abc import Sequence
from typing import NamedTuple

from facevouch.errors import PersonError
from facevouch.recognition.duplicate_pairs import find_similar_pairs
from facevouch.recognition.matcher import Matcher
from facevouch.storage.database import Database
from facevouch.storage.gallery_cache import GalleryCache
from facevouch.storage.person import select_names


class DuplicatePair(NamedTuple):
    """Two similar people, of whom `first` was enrolled before `second`."""

    first: str
    second: str
    score: float
    threshold: float  # the search threshold in force
    is_match: bool  # whether `score` reaches it, so that a search for one would return the other


def find_duplicate_pairs(
    database: Database, matchers: Sequence[Matcher], threshold: float | None
) -> list[DuplicatePair]:
    """Implement `People.find_duplicates`. It works on a copy of the gallery, so that searches continue."""
    if threshold is not None and not 0 < threshold <= 1:
        raise PersonError(f"`threshold` must be above 0 and at most 1; got {threshold}.")
    with database.read() as connection, GalleryCache(database).open(connection, matchers) as galleries:
        populated_galleries = list(filter(len, galleries.get_galleries(matchers)))
    ranked_pairs = []
    for gallery in populated_galleries:
        statistics = gallery.compute_statistics(len(galleries))
        # In a large gallery, most true duplicates score under the search threshold.
        min_scores = (threshold,) * 3 if threshold else statistics.pair_thresholds
        keys, templates = gallery.copy_rows()
        baseline = gallery.matcher.get_threshold(0)  # aligns the scores of different recognisers
        rows, scores = find_similar_pairs(gallery.matcher, templates, min_scores)
        mask_counts = templates.masked[rows].sum(axis=1)
        ranked_pairs += [
            (baseline - score, min(pair), max(pair), score, statistics.search_thresholds[mask_count])
            for pair, score, mask_count in zip(keys[rows].tolist(), scores.tolist(), mask_counts, strict=True)
        ]
    with database.read() as connection:  # people may have been removed meanwhile
        names = select_names(connection, {key for pair in ranked_pairs for key in pair[1:3]})
    return [
        DuplicatePair(names[first], names[second], score, search_threshold, score >= search_threshold)
        for _, first, second, score, search_threshold in sorted(ranked_pairs)
        if first in names and second in names
    ]
