"""The templates of several recognisers, searched together."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from facevouch.card import NEIGHBOURHOODS_FILE, TEMPLATE_MAPPING_FILE
from facevouch.errors import TemplateError
from facevouch.recognition.gallery import (
    BaseGallery,
    Gallery,
    GalleryStatistics,
    Neighbour,
    Query,
    sort_neighbours,
)
from facevouch.recognition.matcher import Matcher, TemplateStatus, get_matcher
from facevouch.recognition.template import Template


class BaseGallerySet[Member: BaseGallery](ABC):
    """Templates by key, each in the gallery of the first matcher that can score it. It takes no locks.

    A `matchers` argument holds the recogniser in use and then previous ones, and each must have a gallery.
    """

    def __init__(self, galleries: dict[str, Member]) -> None:
        self._galleries = galleries  # by template tag; one matcher's tags share a gallery

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of templates, including those that no gallery holds."""

    def require_dimension(self, template: Template) -> None:
        """Raise `TemplateError` unless `template` is as long as the enrolled ones of its recogniser."""
        gallery = self._galleries.get(template.model)
        if gallery and template.model in gallery.matcher.tags and gallery.dimension != len(template.vector):
            raise TemplateError(
                f"The template has length {len(template.vector)}; those enrolled have {gallery.dimension}."
            )

    def find_nearest(self, matchers: Sequence[Matcher], template: Template, query: Query) -> list[Neighbour]:
        """Search each gallery of `matchers` for `template` or its equivalent. The best result is first."""
        neighbours = []
        for gallery in self.get_galleries(matchers):
            if gallery.matcher.can_score(probe := gallery.matcher.select_equivalent(template)):
                gallery.matcher.require_compatible(probe)
                self.require_dimension(probe)
                neighbours += gallery.find_nearest(probe, query, len(self))
        return sort_neighbours(neighbours)

    def compute_statistics(self, matchers: Sequence[Matcher]) -> dict[str, GalleryStatistics]:
        """Return the statistics of each of `matchers`, keyed by its `model`."""
        return {
            matcher.model: self._galleries[matcher.model].compute_statistics(len(self))
            for matcher in matchers
        }

    def count_templates(self, matchers: Sequence[Matcher]) -> dict[TemplateStatus, int]:
        """Return the number of templates with each status under `matchers`."""
        galleries = self.get_galleries(matchers)
        current_count = len(galleries[0]) - galleries[0].mapped_count
        usable_count = sum(map(len, galleries))
        return {
            "current": current_count,
            "outdated": usable_count - current_count,
            "unusable": len(self) - usable_count,
        }

    def get_galleries(self, matchers: Sequence[Matcher]) -> list[Member]:
        """Return the distinct galleries of `matchers`, in their order."""
        return list(dict.fromkeys(self._galleries[matcher.model] for matcher in matchers))


class GallerySet(BaseGallerySet[Gallery]):
    """A set of galleries in memory. `assign` creates the galleries of its matchers."""

    def __init__(self) -> None:
        super().__init__({})
        self._unassigned: dict[str, dict[int, Template]] = defaultdict(dict)  # by tag, then by key

    def __len__(self) -> int:
        return sum(map(len, set(self._galleries.values()))) + sum(map(len, self._unassigned.values()))

    def can_assign(self, matchers: Sequence[Matcher]) -> bool:
        """Return whether no template that `matchers` can score belongs to another matcher's gallery."""
        return all(
            get_encoding_identity(self._galleries[tag].matcher) == get_encoding_identity(matcher)
            for tag, matcher in index_by_tag(matchers).items()
            if tag in self._galleries
        )

    def assign(self, matchers: Sequence[Matcher]) -> None:
        """Move the templates that `matchers` can score into their galleries. `can_assign` must hold."""
        for tag, matcher in index_by_tag(matchers).items():
            gallery = self._galleries[tag] = self._galleries.setdefault(matcher.model, Gallery(matcher))
            gallery.matcher = matcher  # its thresholds may differ
            if templates := self._unassigned.pop(tag, None):
                gallery.extend(list(templates), list(templates.values()))

    def extend(self, keys: Sequence[int], templates: Sequence[Template]) -> None:
        """Add `templates` under `keys`, which must be new."""
        by_tag: dict[str, dict[int, Template]] = defaultdict(dict)
        for key, template in zip(keys, templates, strict=True):
            by_tag[template.model][key] = template
        for tag, batch in by_tag.items():
            if tag in self._galleries:
                self._galleries[tag].extend(list(batch), list(batch.values()))
            else:
                self._unassigned[tag] |= batch

    def discard(self, key: int) -> None:
        """Remove the template under `key`, if any."""
        for gallery in self._galleries.values():
            gallery.discard(key)
        for templates in self._unassigned.values():
            templates.pop(key, None)


def list_matchers(matcher: Matcher, template: Template) -> list[Matcher]:
    """Return `matcher`, and then the matchers of the equivalents of `template` that it cannot score."""
    return [matcher, *(get_matcher(other) for other in template.equivalents if not matcher.can_score(other))]


def index_by_tag(matchers: Sequence[Matcher]) -> dict[str, Matcher]:
    """Return, for each template tag, the first of `matchers` that can score it."""
    by_tag: dict[str, Matcher] = {}
    for matcher in matchers:
        if matcher.model not in by_tag:
            by_tag = dict.fromkeys((*matcher.tags, *matcher.mapped_tags), matcher) | by_tag
    return by_tag


def get_encoding_identity(matcher: Matcher) -> object:
    """Return the properties of `matcher` that a gallery's rows depend on."""
    hashes = matcher.card.hashes
    return (
        matcher.tags,
        matcher.mapped_tags,
        hashes.get(NEIGHBOURHOODS_FILE),
        hashes.get(TEMPLATE_MAPPING_FILE),
    )
