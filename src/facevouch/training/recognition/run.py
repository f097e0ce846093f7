"""Training a recogniser: from a recipe and labelled photos to a calibrated, exported model directory."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator

from facevouch.card import NEIGHBOURHOODS_FILE, RecognitionCard, write_card
from facevouch.data.recognition.crops import FaceCache, cache_faces, list_inputs
from facevouch.data.recognition.sampler import FaceSampler, split_people
from facevouch.errors import RecipeError
from facevouch.evaluation.recognition.thresholds import calibrate_card
from facevouch.evaluation.recognition.trials import embed_trial_faces
from facevouch.export.onnx import export_model
from facevouch.files import compute_sha256
from facevouch.models.checkpoint import load_model, save_model
from facevouch.models.mfsa import Architecture, FaceEmbedder
from facevouch.models.mfsa.iresnet import IResNet
from facevouch.models.runner import TorchRunner
from facevouch.recognition.crops import CROP_SIZE
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.scoring import EmbeddingScorer
from facevouch.training.distill.feature_distillation import compute_map_shapes
from facevouch.training.distill.teacher import FaceTeacher
from facevouch.training.engine.hardware import is_main_process, run_main_process_first
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.recipe import Recipe
from facevouch.training.engine.run_directory import open_run
from facevouch.training.recognition.augmentation import FaceAugmentation
from facevouch.training.recognition.cohort import embed_cohort_faces, fit_cohort
from facevouch.training.recognition.crowding import compute_density_weights
from facevouch.training.recognition.task import EmbeddingTask, Losses, MorphSettings


class RecognitionRecipe(Recipe):
    task: Literal["recognition"]
    architecture: Architecture = Architecture()
    start_from: Path | None = None  # a model directory of ours, or an arcface_torch backbone's file
    frozen: int = Field(0, ge=0)  # how many of the trunk's first layers keep those weights
    teacher: Path | None = None  # a directory with an ONNX model and its card; None trains by ArcFace
    losses: Losses = Losses()
    augmentation: FaceAugmentation = FaceAugmentation()
    blends: MorphSettings = MorphSettings()
    balance: float = Field(0, ge=0, le=1)  # 0 shows each photo equally often, 1 each person
    crowded: float = Field(1, ge=1)  # how many times as often the people with most lookalikes are shown
    source_weights: dict[str, PositiveFloat] = Field({})  # factors on how often a source is sampled
    neighbourhoods: int = Field(0, ge=0)  # clusters in the cohort; at most one for each 60 faces
    leave_sources_out: bool = True  # calibrate each source on a cohort without it too
    mirror: bool = False  # the model embeds each face together with its mirror image
    least_evidence: float = Field(0.48, ge=0, le=1)  # if the architecture estimates it
    accepts: tuple[str, ...] = ()  # the tags of models with the same teacher, whose templates stay valid
    held_out: int = Field(300, ge=2)  # people who are not trained on, and who set the thresholds
    false_match_rate: float = Field(0.001, gt=0, lt=1)

    @model_validator(mode="after")
    def _require_teacher(self) -> Self:
        if self.teacher is None and self.blends != MorphSettings():
            raise ValueError("blends need a teacher, since a morph has no label")
        if self.teacher is None and (
            self.architecture.evidence or self.augmentation.no_face or self.crowded > 1
        ):
            raise ValueError("evidence, no_face and crowded need a teacher")
        return self


def train_recognition(recipe: RecognitionRecipe, data: Path, output_directory: Path) -> None:
    """Train by `recipe` on the photos or face cache `data`, resuming any run in `output_directory`."""
    model, teacher = create_model(recipe), open_teacher(recipe)
    with open_run(output_directory, recipe, list_inputs(data)) as run_directory:
        with run_main_process_first():
            cache = cache_faces(data, run_directory / "faces")
        fit_model(model, teacher, recipe, cache, run_directory)
        if is_main_process():
            publish_model(model, recipe, cache, output_directory)


def create_model(recipe: RecognitionRecipe) -> FaceEmbedder:
    """Return the model of `recipe`, with its initial weights."""
    torch.manual_seed(recipe.schedule.seed)
    model, start = FaceEmbedder(recipe.architecture), recipe.start_from
    if start and start.is_dir():
        _load_initial_weights(model, start)
    elif start and isinstance(model.backbone, IResNet):
        model.backbone.load_arcface_torch(start)
    elif start:
        raise RecipeError(
            f"{start} is not a model directory, and only the iresnet backbone starts from a file."
        )
    model.backbone.trunk[: recipe.frozen].requires_grad_(False)
    return model


def _load_initial_weights(model: FaceEmbedder, directory: Path) -> None:
    """Load all weights from `directory` or, if that model has another attention, only its backbone's."""
    initial, variant = load_model(directory)[0], {"attention", "cal", "straighten", "evidence"}
    if initial.architecture.model_dump(exclude=variant) != model.architecture.model_dump(exclude=variant):
        raise RecipeError(f"The model in {directory} does not have the recipe's backbone.")
    has_same_attention = (
        isinstance(initial, FaceEmbedder) and initial.architecture.attention == model.architecture.attention
    )
    state = {
        name: x
        for name, x in initial.state_dict().items()
        if has_same_attention or name.startswith("backbone.")
    }
    model.load_state_dict(state, strict=False)


def open_teacher(recipe: RecognitionRecipe) -> FaceTeacher | None:
    """Return the teacher of `recipe`, after checking that it fits the architecture."""
    if recipe.teacher is None:
        return None
    teacher = FaceTeacher(recipe.teacher, hints=recipe.losses.hints > 0)
    if teacher.embedding_size != recipe.architecture.embedding:
        raise RecipeError(
            f"The teacher's embeddings have {teacher.embedding_size} values.",
            f"Add --set architecture.embedding={teacher.embedding_size}.",
        )
    if recipe.losses.hints and teacher.shapes != compute_map_shapes(
        FaceEmbedder(recipe.architecture).backbone.trunk[:-1], CROP_SIZE
    ):
        raise RecipeError(
            f"Hints need a compact backbone whose blocks give the teacher's maps: {teacher.shapes}.",
            "Change architecture.depths and widths, or add --set losses.hints=0.",
        )
    return teacher


def fit_model(
    model: FaceEmbedder,
    teacher: FaceTeacher | None,
    recipe: RecognitionRecipe,
    cache: FaceCache,
    run_directory: Path,
) -> None:
    """Train `model` in place on `cache` by `recipe` and `teacher`, with checkpoints in `run_directory`."""
    sampler = create_sampler(recipe, cache, teacher)
    fit_task(
        create_task(model, teacher, recipe, sampler.person_count), sampler, recipe.schedule, run_directory
    )


def create_sampler(
    recipe: RecognitionRecipe, cache: FaceCache, teacher: FaceTeacher | None = None
) -> FaceSampler:
    """Return the sampler of the training faces of `cache`. `recipe.crowded` applies only with a `teacher`."""
    indices, _ = split_people(cache, recipe.held_out)
    weights = np.array([recipe.source_weights.get(source, 1.0) for source in cache.sources])
    if teacher and recipe.crowded > 1:
        use_gpu = recipe.schedule.hardware.device != "cpu" and torch.cuda.is_available()
        weights *= compute_density_weights(
            cache, indices, teacher, recipe.crowded, "cuda" if use_gpu else "cpu"
        )
    return FaceSampler(cache, indices, recipe.augmentation, recipe.balance, recipe.schedule.seed, weights)


def create_task(
    model: FaceEmbedder, teacher: FaceTeacher | None, recipe: RecognitionRecipe, person_count: int
) -> EmbeddingTask:
    """Return the task that trains `model` by `recipe`, from `teacher` or on `person_count` identities."""
    return EmbeddingTask(
        model,
        person_count=person_count,
        teacher=teacher,
        losses=recipe.losses,
        augmentation=recipe.augmentation,
        morphs=recipe.blends,
    )


def publish_model(
    model: FaceEmbedder, recipe: RecognitionRecipe, cache: FaceCache, output_directory: Path
) -> None:
    """Save `model` to `output_directory`, calibrate it on `cache` by `recipe`, and export it."""
    card = RecognitionCard(
        name=recipe.name,
        threshold=1,
        least_evidence=recipe.least_evidence if recipe.architecture.evidence else None,
        mirror=recipe.mirror,
        accepts=recipe.accepts,
        training_data=recipe.training_data,
        terms=recipe.terms,
    )
    card = save_model(model, card, output_directory)
    embedder = Embedder(card, TorchRunner(output_directory, str(next(model.parameters()).device)))
    calibrate_model(embedder, recipe, cache, output_directory)
    export_model(output_directory)


def calibrate_model(embedder: Embedder, recipe: RecognitionRecipe, cache: FaceCache, directory: Path) -> None:
    """Fit the cohort and thresholds of `embedder` on `cache` by `recipe`, and write them to `directory`."""
    train_indices, dev_indices = split_people(cache, recipe.held_out)
    faces, card = embed_trial_faces(embedder, cache, dev_indices), embedder.card
    cohort, left_out = None, {}
    if recipe.neighbourhoods:
        members = embed_cohort_faces(embedder, cache, train_indices)
        cohort = fit_cohort(members.vectors, recipe.neighbourhoods, members.sources)
        for source in set(faces.sources.tolist()) - {""} if recipe.leave_sources_out else ():
            others = members.select(members.sources != source)
            reduced_cohort = fit_cohort(others.vectors, recipe.neighbourhoods, others.sources)
            left_out[source] = EmbeddingScorer(card, embedder.tags, reduced_cohort)
    if cohort:
        cohort.save(directory / NEIGHBOURHOODS_FILE)
        hashes = card.hashes | {NEIGHBOURHOODS_FILE: compute_sha256(directory / NEIGHBOURHOODS_FILE)}
        card = card.model_copy(update={"hashes": hashes})
    scorer = EmbeddingScorer(card, embedder.tags, cohort)
    description = f"{len(np.unique(faces.people))} people held out of training, bare and in masks"
    write_card(directory, calibrate_card(scorer, faces, recipe.false_match_rate, description, left_out))
