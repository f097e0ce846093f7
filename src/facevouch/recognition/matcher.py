"""Scoring and averaging templates."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, Self

import numpy as np

from facevouch.card import DEFAULT_RECOGNITION, WEIGHTS_FILE, RecognitionCard, read_typed_card
from facevouch.errors import RecogniserError, TemplateError
from facevouch.recognition.encoded_templates import EncodedTemplates
from facevouch.recognition.scoring import EmbeddingScorer, read_cohort, read_mapping
from facevouch.recognition.template import Template

_DEFAULT_THRESHOLD = 0.4  # for an ArcFace-style model whose card is not available

# A template of the recogniser in use; one that it maps or a previous recogniser scores; or any other.
TemplateStatus = Literal["current", "outdated", "unusable"]


class Matcher(EmbeddingScorer):
    """Scores the templates of one recogniser, and those that it maps."""

    @classmethod
    def from_scorer(cls, scorer: EmbeddingScorer) -> Self:
        """Return a matcher with the parameters of `scorer`, and without any network that it holds."""
        return cls(scorer.card, scorer.tags, scorer.cohort, scorer.mapping)

    def can_score(self, template: Template) -> bool:
        """Return whether `template` is in this model's embedding space, or can be mapped into it."""
        return template.model in self.tags or template.model in self.mapped_tags

    def select_equivalent(self, template: Template) -> Template:
        """Return the first of `template` and its equivalents that can be scored, or else `template`."""
        return next(filter(self.can_score, (template, *template.equivalents)), template)

    def find_mapped(self, templates: Sequence[Template]) -> np.ndarray:
        """Return (N,) bool: which of `templates` must be mapped."""
        mapped_tags = self.mapped_tags
        return np.array([template.model in mapped_tags for template in templates])

    def encode_templates(self, templates: Sequence[Template]) -> EncodedTemplates:
        """Map and normalise at least one of `templates`, which `require_compatible` accepts."""
        vectors, is_mapped = [template.vector for template in templates], self.find_mapped(templates)
        if self.mapping and (indices := np.flatnonzero(is_mapped).tolist()):
            mapped_vectors = self.mapping.apply(np.stack([vectors[index] for index in indices]))
            for index, vector in zip(indices, mapped_vectors, strict=True):
                vectors[index] = vector
        is_masked = np.array([template.masked for template in templates])
        return EncodedTemplates(*self.normalise(np.stack(vectors)), is_masked, is_mapped)

    def score_templates(self, first: Sequence[Template], second: Sequence[Template]) -> np.ndarray:
        """Return the scores (N, M) of the templates `first` against `second`, less their penalties."""
        self.require_compatible(*first, *second)
        return self.encode_templates(first).score_all(self, self.encode_templates(second))

    def score(self, first: Template, second: Template) -> float:
        """Return the similarity of `first` and `second`, up to 1."""
        return self.score_templates([first], [second]).item()

    def require_compatible(self, *templates: Template) -> None:
        """Raise `TemplateError` unless this model can score all `templates`."""
        lengths = {self.cohort.centres.shape[1]} if self.cohort else set()
        for template in templates:
            length = len(template.vector)
            if self.mapping and template.model in self.mapped_tags:
                input_length, output_length = self.mapping.linear.shape
                lengths |= {output_length} if length == input_length else {0, length}
            elif template.model in self.tags:
                lengths.add(length)
            else:
                raise _create_recogniser_error(self, template)
        if len(lengths) > 1:
            raise TemplateError("The templates differ in length.", "Enroll the photos again.")

    def average_templates(self, templates: Sequence[Template], weights: np.ndarray) -> tuple[Template, float]:
        """Return the mean of `templates` under `weights` (N,), and the mean's own weight.

        Mapped templates count only if there are no others, and their mean keeps their tag: under this
        model's tag, it would be scored without its penalty.
        """
        is_mapped = self.find_mapped(templates)
        indices = np.flatnonzero(is_mapped == is_mapped.all()).tolist()
        vectors = np.stack([float(weights[index]) * templates[index].vector for index in indices])
        mean = self.average_vectors(vectors, [templates[index].masked for index in indices])
        if is_mapped.all():
            mean = Template(mean.vector, mean.masked, templates[0].model, scorer=mean.scorer)
        return mean, float(np.linalg.norm(vectors.sum(axis=0)))

    def average_vectors(self, vectors: np.ndarray, masked: Sequence[bool] | np.ndarray) -> Template:
        """Return the template of the mean of `vectors` (N, D). It is masked if any of `masked` (N,) is."""
        total = vectors.sum(axis=0)
        if not (length := np.linalg.norm(total)):
            raise TemplateError("The templates cancel each other out.")
        return self.create_template(total / length, bool(np.any(masked)))

    def create_template(self, vector: np.ndarray, masked: bool) -> Template:
        """Return this model's template of the unit `vector` (D,), from a face that is `masked` or not."""
        return Template(vector, masked, self.model, scorer=Matcher.from_scorer(self))


def select_matcher[Model: Matcher](matchers: Sequence[Model], *templates: Template) -> Model:
    """Return the first of `matchers` that can score all `templates`, or their equivalents.

    Raises:
        RecogniserError: There is none.
    """
    for matcher in matchers:
        if all(matcher.can_score(matcher.select_equivalent(template)) for template in templates):
            return matcher
    foreign_template = next(template for template in templates if not matchers[0].can_score(template))
    raise _create_recogniser_error(matchers[0], foreign_template)


def get_template_status(matchers: Sequence[Matcher], tag: str) -> TemplateStatus:
    """Return the status of a template with `tag` under `matchers`: the one in use, then previous ones."""
    if tag in matchers[0].tags:
        return "current"
    return (
        "outdated" if any(tag in matcher.tags + matcher.mapped_tags for matcher in matchers) else "unusable"
    )


def get_matcher(template: Template, in_use: Matcher | None = None) -> Matcher:
    """Return the first that accepts `template`: its own matcher, `in_use`, the shipped one, or the cosine."""
    if scorer := template.scorer:
        return Matcher.from_scorer(scorer)
    if in_use and in_use.can_score(template):
        return in_use
    if _load_shipped_matcher().can_score(template):
        return _load_shipped_matcher()
    return Matcher(RecognitionCard(name="unknown", threshold=_DEFAULT_THRESHOLD), [template.model])


@cache
def _load_shipped_matcher() -> Matcher:
    card = read_typed_card(RecognitionCard, DEFAULT_RECOGNITION)
    cohort, mapping = read_cohort(DEFAULT_RECOGNITION, card), read_mapping(DEFAULT_RECOGNITION, card)
    return Matcher(card, [card.hashes[WEIGHTS_FILE], *card.accepts], cohort, mapping)


def _create_recogniser_error(matcher: Matcher, template: Template) -> RecogniserError:
    return RecogniserError(
        f"The template was made by model {template.model[:12]}, "
        f"which the model in use, {matcher.model[:12]}, cannot score.",
        "Enroll the person again (`facevouch enroll`, or `people add --replace`), "
        "or name the model that made it as a previous recogniser (--previous-recognition).",
    )
