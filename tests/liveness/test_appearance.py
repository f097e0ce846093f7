import numpy as np
import pytest

from facevouch.card import LivenessCard
from facevouch.errors import ModelError
from facevouch.liveness.appearance import AppearanceScorer
from facevouch.liveness.clips import Clip


def score_clips(*clip_logits):
    def run_fake_model(inputs):
        logits = inputs["landmarks"][..., 0, 0]
        return {
            "logits": np.stack([np.ones_like(logits), 1 + logits], axis=-1),
            "features": logits[..., None],
        }

    clips = [Clip(np.zeros(len(logits)), np.reshape(logits, (-1, 1, 1))) for logits in clip_logits]
    return AppearanceScorer(LivenessCard(name="test", threshold=0.5), run_fake_model).score(clips)


def test_logits_are_averaged_over_frames_then_over_clips():
    result = score_clips([3.0, 3.0, 0.0], [-1.0])

    assert result.score == pytest.approx(1 / (1 + np.exp(-0.5)))
    assert result.frame_scores == pytest.approx(1 / (1 + np.exp([-3, -3, 0, 1])))


@pytest.mark.parametrize("invalid_logit", [np.nan, np.inf])
def test_non_finite_logit_raises_model_error(invalid_logit):
    with pytest.raises(ModelError, match="not a number"):
        score_clips([5.0, invalid_logit])
