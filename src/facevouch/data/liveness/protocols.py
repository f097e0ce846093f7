"""The evaluation protocols of the G2V2former paper: the source and target data sets of each run."""

from collections.abc import Sequence
from dataclasses import dataclass

from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.splits import Split, create_source_folds, hold_out_subjects, shuffle_subjects
from facevouch.errors import DataError

LEAVE_ONE_SOURCE_OUT = "leave_one_source_out"


@dataclass(frozen=True, slots=True)
class ProtocolRun:
    """One column of a results table. A data set is identified by its name in `data import`."""

    name: str
    sources: tuple[str, ...]
    target: str
    shot_count: int = 0  # target samples of each label that are added to the training data


_O, _C, _I, _M = "oulu_npu", "casia_fasd", "replay_attack", "msu_mfsd"


def _create_scw_runs(shot_count: int) -> tuple[ProtocolRun, ...]:
    return (
        ProtocolRun("CS to W", ("cefa", "casia_surf"), "wmca", shot_count),
        ProtocolRun("SW to C", ("casia_surf", "wmca"), "cefa", shot_count),
        ProtocolRun("CW to S", ("cefa", "wmca"), "casia_surf", shot_count),
    )


RUNS = {
    "ocim": (  # Table IV
        ProtocolRun("O&C&I to M", (_O, _C, _I), _M),
        ProtocolRun("O&M&I to C", (_O, _M, _I), _C),
        ProtocolRun("O&C&M to I", (_O, _C, _M), _I),
        ProtocolRun("I&C&M to O", (_I, _C, _M), _O),
    ),
    "scw_0shot": _create_scw_runs(0),  # Table V
    "scw_5shot": _create_scw_runs(5),
    "limited_source": (  # Table VI
        ProtocolRun("M&I to C", (_M, _I), _C),
        ProtocolRun("M&I to O", (_M, _I), _O),
    ),
    "masks": (  # Table VII
        ProtocolRun("O&C&I to 3DM", (_O, _C, _I), "3dmad"),
        ProtocolRun("O&C&I to HKM", (_O, _C, _I), "hkbu_mars"),
    ),
}
PROTOCOLS = (*RUNS, LEAVE_ONE_SOURCE_OUT)

# Conventions of the literature. A data set that is not listed here is used in full.
_TEST_SPLITS = {_O: ("train", "test"), _I: ("train", "test"), "casia_surf": ("dev",), "cefa": ("dev",)}
_ATTACK_TYPES = {"wmca": ("prints", "replay"), "cefa": ("print", "replay")}


def create_protocol_splits(protocol: str, samples: Sequence[Sample], *, seed: int = 0) -> list[Split]:
    """Split `samples` for each run of `protocol`. `seed` selects the held-out and few-shot subjects."""
    if protocol == LEAVE_ONE_SOURCE_OUT:
        return create_source_folds(samples, seed=seed)
    if protocol not in RUNS:
        raise DataError(f"There is no protocol named {protocol!r}.", f"Choose from: {', '.join(PROTOCOLS)}.")
    return [create_run_split(run, samples, seed=seed) for run in RUNS[protocol]]


def create_run_split(run: ProtocolRun, samples: Sequence[Sample], *, seed: int = 0) -> Split:
    """Split `samples` for `run`. A source with no dev split has subjects held out, selected by `seed`."""
    train: list[Sample] = []
    dev: list[Sample] = []
    for source in run.sources:
        source_samples = _select_source(run, source, samples)
        source_train = [sample for sample in source_samples if sample.split != "dev"]
        source_dev = [sample for sample in source_samples if sample.split == "dev"]
        if not source_dev:
            source_train, source_dev = hold_out_subjects(source_samples, seed=seed)
        train += source_train
        dev += source_dev
    target = _select_source(run, run.target, samples)
    test_splits = _TEST_SPLITS.get(run.target)
    test = [sample for sample in target if not test_splits or sample.split in test_splits]
    # Shots come from outside the test splits if possible, so that 0-shot and 5-shot have the same test data.
    unused = [sample for sample in target if test_splits and sample.split not in test_splits]
    shots = _select_shots(run, unused or test, seed)
    shot_subjects = {shot.subject or shot.path for shot in shots}
    test = [sample for sample in test if (sample.subject or sample.path) not in shot_subjects]
    return Split(run.name, train + shots, dev, test)


def _select_source(run: ProtocolRun, source: str, samples: Sequence[Sample]) -> list[Sample]:
    selected = [sample for sample in samples if sample.source == source]
    if attack_types := _ATTACK_TYPES.get(source):
        selected = [sample for sample in selected if sample.live or sample.attack_type in attack_types]
    if not selected:
        raise DataError(
            f"{run.name} needs {source}, and no sample has that source.",
            f"Add the manifest that `facevouch data import {source} ROOT` writes.",
        )
    return selected


def _select_shots(run: ProtocolRun, candidates: Sequence[Sample], seed: int) -> list[Sample]:
    """Select subject by subject, since every subject that supplies a shot is excluded from the test data."""
    ordered = [sample for group in shuffle_subjects(candidates, seed) for sample in group]
    shots = []
    for live in (True, False):
        shots += [sample for sample in ordered if sample.live is live][: run.shot_count]
    if len(shots) < 2 * run.shot_count:
        raise DataError(f"{run.name} needs {run.shot_count} samples of each label from {run.target}.")
    return shots
