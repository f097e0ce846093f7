import os
import shutil

import pytest
from hypothesis import settings

from facevouch import Verifier, demo
from facevouch.card import DEFAULT_LIVENESS, read_card, write_card
from tests.support import add_zero_threshold_motion_model, load_impostor_portrait, make_selfie_frames

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Workers inherit this. PyTorch's idle threads spin, and would starve the other workers.
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def portrait():
    return demo.load_portrait()


@pytest.fixture(scope="session")
def verifier():
    return Verifier()


@pytest.fixture(scope="session")
def finder(verifier):
    return verifier.finder


@pytest.fixture(scope="session")
def zero_threshold_model(tmp_path_factory):
    """The shipped liveness model with zero thresholds, for testing the other rules."""
    directory = shutil.copytree(DEFAULT_LIVENESS, tmp_path_factory.mktemp("zero_threshold") / "model")
    write_card(
        directory, read_card(directory).model_copy(update={"threshold": 0.0, "close_up_threshold": None})
    )
    add_zero_threshold_motion_model(directory)
    return directory


@pytest.fixture(scope="session")
def zero_threshold_verifier(zero_threshold_model):
    return Verifier(liveness=zero_threshold_model)


@pytest.fixture(scope="module")
def subject_frames():
    """Four frames of the person in `portrait`."""
    return make_selfie_frames(4)


@pytest.fixture(scope="module")
def impostor_frames():
    return make_selfie_frames(4, photo=load_impostor_portrait())
