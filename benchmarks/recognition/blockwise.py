"""Fit each block of a recogniser, and its head, to the teacher's stored feature maps.

    python benchmarks/recognition/blockwise.py DATA OUTPUT_DIRECTORY

With `losses.blockwise`, all blocks share one batch size and step count, and every step runs the teacher. Here
the teacher runs once, and each part has a schedule for the size of its maps, which suits a CPU. The maps take
9 GB in OUTPUT_DIRECTORY/run. A stopped run resumes.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, mse_loss
from torch.utils.data import default_collate

from facevouch.card import RecognitionCard
from facevouch.data.recognition.crops import FaceCache, cache_faces
from facevouch.files import stage_path
from facevouch.models.checkpoint import save_model
from facevouch.models.mfsa import FaceEmbedder
from facevouch.progress import track_progress
from facevouch.training.distill.teacher import FaceTeacher
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.engine.task import TrainingTask
from facevouch.training.recognition.run import RecognitionRecipe, create_model, create_sampler, create_task

SHARD_SIZE, SAMPLES_PER_BATCH = 2000, 20
# By the side of a part's input. A larger map has more positions, so fewer faces are needed.
SHARD_COUNTS = {112: 1, 28: 1, 14: 3, 7: 14}
SCHEDULES = {112: {"batch_size": 2, "steps": 7500}, 28: {"batch_size": 3}, 14: {}, 7: {"batch_size": 32}}
HEAD_SCHEDULE = {"batch_size": 96}


class StoredMaps:
    """Samples the input and output maps of part `index`, and the embedding, from shards in `directory`."""

    def __init__(self, directory: Path, index: int) -> None:
        stems = {"input": str(index), "target": str(index + 1), "embedding": "embedding"}
        self._shards = [
            {name: np.load(path.with_stem(stem), mmap_mode="r") for name, stem in stems.items()}
            for path in sorted(directory.glob(f"shard-*/{index}.npy"))
        ]
        self.side = self._shards[0]["input"].shape[1]

    def __len__(self) -> int:
        return len(self._shards) * SHARD_SIZE

    def draw(self, index: int) -> dict[str, np.ndarray]:
        shard, row = divmod(np.random.default_rng(index).integers(len(self)), SHARD_SIZE)
        return {name: np.array(values[row]) for name, values in self._shards[shard].items()}


class PartTask(TrainingTask):
    """`part` learns the teacher's next feature map, and any `output_layer` maps that to the embedding."""

    def __init__(self, part: nn.Module, output_layer: nn.Module | None = None) -> None:
        super().__init__()
        self.part, self.output_layer = part, output_layer
        self.to(memory_format=torch.channels_last)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        output, target = self.part(batch["input"].float().movedim(-1, 1)), batch["target"].float()
        losses = {"map": mse_loss(output.movedim(1, -1), target) / target.square().mean()}
        if self.output_layer:
            cosines = cosine_similarity(self.output_layer(output), batch["embedding"].float())
            losses["identity"] = 1 - cosines.mean()
        return losses | {"loss": sum(losses.values())}


@dataclass(frozen=True)
class BlockwiseRun:
    recipe: RecognitionRecipe
    data: Path  # photos, a face manifest or a face cache
    run_directory: Path

    def open_cache(self) -> FaceCache:
        return cache_faces(self.data, self.run_directory / "faces")

    def store_shard(self, shard: int) -> None:
        """Store the faces and maps (N, S, S, C) of `shard` in numbered files, and the embeddings (N, D)."""
        directory = self.run_directory / f"shard-{shard}"
        if directory.exists():
            return
        teacher = FaceTeacher(self.recipe.teacher, hints=True, pooled=True)
        sampler = create_sampler(self.recipe, self.open_cache())
        task, batches = create_task(create_model(self.recipe), teacher, self.recipe, 0), []
        torch.manual_seed(self.recipe.schedule.seed + shard)  # of the morphs and distortions
        sample_count = SHARD_SIZE // self.recipe.blends.views
        for start in range(shard * sample_count, (shard + 1) * sample_count, SAMPLES_PER_BATCH):
            batch = default_collate([sampler.draw(start + offset) for offset in range(SAMPLES_PER_BATCH)])
            for faces in task.to_input(task.build_views(batch).layers[:, :3]).split(SAMPLES_PER_BATCH):
                embeddings, maps = teacher((faces + 1) * 127.5)
                stored = {
                    index: values.movedim(1, -1).half()
                    for index, values in enumerate([faces, *maps])
                    if shard < SHARD_COUNTS[values.shape[-1]]
                }
                batches.append(stored | {"embedding": embeddings.half()})
        with stage_path(directory) as staged_directory:
            staged_directory.mkdir()
            for stem in batches[0]:
                np.save(staged_directory / f"{stem}.npy", torch.cat([batch[stem] for batch in batches]))

    def fit_part(self, index: int) -> dict[str, Tensor]:
        """Return the trained state of task `index`."""
        task, maps = list_tasks(create_model(self.recipe))[index], StoredMaps(self.run_directory, index)
        overrides = HEAD_SCHEDULE if task.output_layer else SCHEDULES[maps.side]
        directory = self.run_directory / f"part-{index}"
        directory.mkdir(exist_ok=True)
        fit_task(task, maps, self.recipe.schedule.model_copy(update=overrides).disable_workers(), directory)
        return task.state_dict()


def list_tasks(model: FaceEmbedder) -> list[PartTask]:
    """Return a task for each block of `model`, and one for all that follows them."""
    (*blocks, projection), head = model.backbone.trunk, model.backbone.head
    return [*map(PartTask, blocks), PartTask(nn.Sequential(projection, head[0]), head[1:])]


def train_backbone(recipe: RecognitionRecipe, data: Path, output_directory: Path) -> None:
    run, model = BlockwiseRun(recipe, data, output_directory / "run"), create_model(recipe)
    run.run_directory.mkdir(parents=True, exist_ok=True)
    run.open_cache().close()  # crops the faces before the workers start
    tasks, shards = list_tasks(model), range(max(SHARD_COUNTS.values()))
    with ProcessPoolExecutor(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        list(track_progress(pool.map(run.store_shard, shards), "Storing maps", len(shards)))
        for task, state in zip(tasks, pool.map(run.fit_part, range(len(tasks))), strict=True):
            task.load_state_dict(state)
    card = RecognitionCard(name=recipe.name, threshold=1)
    save_model(model.to(memory_format=torch.contiguous_format), card, output_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    recipe = load_recipe(RecognitionRecipe, Path(__file__).with_suffix(".yaml"), options.set)
    train_backbone(recipe, options.data, options.output_directory)
