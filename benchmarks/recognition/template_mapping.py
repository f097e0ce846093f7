"""Give a recogniser, in place, a mapping for earlier recognisers' templates, and calibrate its penalties.

    python benchmarks/recognition/template_mapping.py MODEL FACE_CACHE EARLIER...

Each EARLIER is the directory of a recogniser; all share one embedding space. MODEL must be calibrated.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch.nn.functional import normalize
from torch.utils.data import default_collate

from facevouch.card import TEMPLATE_MAPPING_FILE, MappingSpec, write_card
from facevouch.data.recognition.crops import FaceCache
from facevouch.data.recognition.sampler import split_people
from facevouch.evaluation.recognition.thresholds import compute_thresholds
from facevouch.evaluation.recognition.trials import TrialFaces, embed_faces
from facevouch.files import compute_sha256
from facevouch.models.checkpoint import load_model
from facevouch.progress import track_progress
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.template_mapping import TemplateMapping
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.recognition.run import RecognitionRecipe, create_sampler, create_task, open_teacher

WHITENING_FLOOR = 3  # as a multiple of the mean variance; weaker directions are hardly changed


def generate_pairs(
    recipe: RecognitionRecipe, cache: FaceCache, earlier: list[Path]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield templates (N, D) by one of the `earlier` models, and the teacher's of the bare faces."""
    models = [load_model(directory)[0].eval() for directory in earlier]
    teacher, sampler = open_teacher(recipe), create_sampler(recipe, cache)
    task, size = create_task(models[0], teacher, recipe, 0), recipe.schedule.batch_size
    torch.manual_seed(recipe.schedule.seed)
    for step in track_progress(range(recipe.schedule.steps), "Embedding pairs", recipe.schedule.steps):
        views = task.build_views(default_collate([sampler.draw(step * size + row) for row in range(size)]))
        with torch.no_grad():
            templates = models[step % len(models)](task.to_input(views.layers[:, :3])).embedding
        yield normalize(templates).numpy(), teacher(views.bare * 255)[0].numpy()


def fit_mapping(templates: np.ndarray, targets: np.ndarray) -> TemplateMapping:
    """Fit a ridge regression from `templates` (N, D_old) to `targets` (N, D), and whiten its output.

    A regression predicts best what a population shares, so unwhitened, it matches that population's people.
    """
    ridge = Ridge(alpha=1).fit(templates, targets)
    predictions = ridge.predict(templates)
    variances, axes = np.linalg.eigh(predictions.T @ predictions)
    whitening = axes / (1 + variances / variances.mean() / WHITENING_FLOOR) @ axes.T
    return TemplateMapping(ridge.coef_.T @ whitening, ridge.intercept_ @ whitening)


def calibrate_penalties(
    embedder: Embedder, earlier: Embedder, mapping: TemplateMapping, cache: FaceCache, faces: TrialFaces
) -> np.ndarray:
    """Return the penalties (2, 3) of pairs with 1 and 2 templates of `earlier`, by their number of masks."""
    mapped = mapping.apply(embed_faces(earlier, cache, faces.photos).vectors)
    trials = faces._replace(references=mapped), faces._replace(references=mapped, vectors=mapped)
    thresholds = [compute_thresholds(embedder, trial, embedder.get_target_fmr()) for trial in trials]
    penalties = np.array(thresholds) - embedder.card.pair_thresholds
    # Real masks come from one source only, so a masked pair's penalty is at least a bare pair's.
    return np.maximum(penalties, penalties[:, :1])


def add_mapping(directory: Path, cache: FaceCache, earlier_directories: list[Path]) -> None:
    recipe = load_recipe(RecognitionRecipe, Path(__file__).with_suffix(".yaml"), [])
    pairs = generate_pairs(recipe, cache, earlier_directories)
    mapping = fit_mapping(*map(np.concatenate, zip(*pairs, strict=True)))
    embedder, *earlier = map(Embedder.open, [directory, *earlier_directories])
    faces = embed_faces(embedder, cache, split_people(cache, recipe.held_out)[1])
    penalties = [calibrate_penalties(embedder, model, mapping, cache, faces) for model in earlier]
    one_mapped, both_mapped = np.max(penalties, axis=0).round(4).tolist()
    spec = MappingSpec(
        models=[model.model for model in earlier], penalties=one_mapped, pair_penalties=both_mapped
    )
    mapping.save(directory / TEMPLATE_MAPPING_FILE)
    hashes = embedder.card.hashes | {TEMPLATE_MAPPING_FILE: compute_sha256(directory / TEMPLATE_MAPPING_FILE)}
    write_card(directory, embedder.card.model_copy(update={"hashes": hashes, "template_mapping": spec}))


if __name__ == "__main__":
    model_directory, cache_directory, *earlier_directories = map(Path, sys.argv[1:])
    add_mapping(model_directory, FaceCache(cache_directory), earlier_directories)
