from dataclasses import replace

import pytest

from facevouch.data.liveness.manifest import read_manifest
from facevouch.data.liveness.protocols import RUNS, create_protocol_splits
from facevouch.errors import DataError
from tests.data.liveness import minimal_datasets


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    manifests = minimal_datasets.create_manifests(minimal_datasets.SUBJECTS, tmp_path_factory.mktemp("sets"))
    return [sample for manifest in manifests for sample in read_manifest(manifest)]


def get_sources(samples):
    return {sample.source for sample in samples}


@pytest.mark.parametrize("protocol", ["ocim", "scw_0shot", "limited_source", "masks"])
def test_split_sources_match_run_name(samples, protocol):
    letters = {"O": "oulu_npu", "C": "casia_fasd", "I": "replay_attack", "M": "msu_mfsd"}
    if protocol == "scw_0shot":
        letters = {"S": "casia_surf", "C": "cefa", "W": "wmca"}
    letters |= {"3DM": "3dmad", "HKM": "hkbu_mars"}

    splits = create_protocol_splits(protocol, samples)

    assert len(splits) == len(RUNS[protocol])
    for split in splits:
        source_letters, target_letter = split.name.replace("&", "").split(" to ")
        assert (
            get_sources(split.train)
            == get_sources(split.dev)
            == {letters[letter] for letter in source_letters}
        )
        assert get_sources(split.test) == {letters[target_letter]}


def test_ocim_pools_train_and_test_and_keeps_official_dev_splits(samples):
    msu_target, *_, oulu_target = create_protocol_splits("ocim", samples)

    assert {sample.split for sample in oulu_target.test} == {"train", "test"}
    assert {sample.split for sample in msu_target.dev if sample.source == "oulu_npu"} == {"dev"}


def test_five_shot_adds_five_samples_per_label_and_excludes_their_subjects_from_test(samples):
    pairs = zip(
        create_protocol_splits("scw_0shot", samples),
        create_protocol_splits("scw_5shot", samples),
        strict=True,
    )
    for zero_shot, split in pairs:
        shots = [sample for sample in split.train if sample not in zero_shot.train]

        assert sorted(shot.live for shot in shots) == [False] * 5 + [True] * 5
        assert get_sources(shots) == get_sources(split.test)
        assert split.dev == zero_shot.dev
        assert split.test == [
            sample for sample in zero_shot.test if sample.subject not in {shot.subject for shot in shots}
        ]


def test_scw_protocol_excludes_mask_attacks(samples):
    wmca = next(sample for sample in samples if sample.source == "wmca" and not sample.live)
    mask = replace(wmca, path=wmca.path.with_name("mask"), attack_type="rigidmask")

    assert create_protocol_splits("scw_0shot", [*samples, mask]) == create_protocol_splits(
        "scw_0shot", samples
    )


def test_leave_one_source_out_tests_each_source_once(samples):
    assert [split.name for split in create_protocol_splits("leave_one_source_out", samples)] == sorted(
        minimal_datasets.SUBJECTS
    )


def test_missing_data_set_or_unknown_protocol_raises_data_error(samples):
    with pytest.raises(DataError, match="data import msu_mfsd"):
        create_protocol_splits("ocim", [sample for sample in samples if sample.source != "msu_mfsd"])
    with pytest.raises(DataError, match="Choose from: ocim"):
        create_protocol_splits("omic", samples)
