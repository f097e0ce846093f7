"""Synthetic templates in the shipped recogniser's space. Independent random vectors do not match."""

import numpy as np
from scipy.optimize import brentq

from facevouch import Template
from facevouch.card import DEFAULT_RECOGNITION, WEIGHTS_FILE, read_card
from facevouch.recognition.matcher import get_matcher

SHIPPED_MODEL_HASH = read_card(DEFAULT_RECOGNITION).hashes[WEIGHTS_FILE]


def create_template(seed, *, masked=False, model=SHIPPED_MODEL_HASH, width=512):
    """Return a random template of dimension `width`, determined by `seed`."""
    vector = np.random.default_rng([7, seed]).normal(size=width)
    return Template(vector / np.linalg.norm(vector), masked, model)


def create_similar_template(template, cosine, seed=0, *, masked=False):
    """Return a template whose cosine similarity to `template` is exactly `cosine`."""
    orthogonal = np.random.default_rng([8, seed]).normal(size=len(template.vector))
    orthogonal -= (orthogonal @ template.vector) * template.vector
    vector = cosine * template.vector + np.sqrt(1 - cosine**2) * orthogonal / np.linalg.norm(orthogonal)
    return Template(vector, masked, template.model)


def create_template_with_score(template, score, seed=0):
    """Return a template that scores `score` against `template` with the shipped matcher."""
    matcher = get_matcher(template)
    cosine = brentq(
        lambda cosine: matcher.score(template, create_similar_template(template, cosine, seed)) - score, -1, 1
    )
    return create_similar_template(template, cosine, seed)


def enroll_similar_people(people, template, count=32):
    """Enroll `count` people who resemble `template`, and each other, enough to exceed the 1:1 threshold."""
    score = (1 + get_matcher(template).get_threshold(0)) / 2
    for seed in range(count):
        similar = create_template_with_score(template, score**0.5, seed + 100)
        people.add(f"similar-{seed}", similar, force=True)
