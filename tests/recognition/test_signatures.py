import hashlib

import numpy as np
import pytest

from facevouch.recognition.signatures import SIGNATURE_BITS, compute_signatures
from tests.storage.templates import create_similar_template, create_template


@pytest.mark.parametrize("dimension", [128, 512, 2500])
def test_hamming_distance_estimates_the_angle(dimension):
    template, cosines = create_template(0, width=dimension), [1, 0.8, 0.5, 0]
    others = np.stack([create_similar_template(template, cosine).vector for cosine in cosines])

    differences = compute_signatures(template.vector[None]) ^ compute_signatures(others)

    angles = np.pi * np.bitwise_count(differences).sum(axis=1) / SIGNATURE_BITS
    np.testing.assert_allclose(np.cos(angles), cosines, atol=0.08)


def test_signatures_are_those_of_stored_indexes():
    signatures = compute_signatures(np.eye(128, dtype="f4")[:2])

    assert hashlib.sha256(signatures).hexdigest()[:16] == "5ec002f1376ed7ab"
