"""Train the head that tracks masked faces.

python benchmarks/capture/train_masked_landmarks.py CORPUS CACHE_DIRECTORY OUTPUT_DIRECTORY

CORPUS contains `dev-faces` and `dev-poses`. The head sees Face Mesh's features of faces with synthetic masks
and glasses. Its targets are Face Mesh's landmarks on the same faces without them.
"""

import json
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from simulated_users import HEAD_TRAINING_PEOPLE, get_finder
from torch import Tensor, nn

from facevouch.capture.bystanders import sort_subject_first
from facevouch.capture.masked_landmarks import INPUT_SIDE, MeshBackbone, compute_crop_region
from facevouch.data.scenes.occluders import add_glasses, add_medical_mask
from facevouch.data.scenes.scene import Scene
from facevouch.faces.face import Face
from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.topology import CHIN, JAW, LANDMARK_COUNT, LEFT_EYE, NOSE_BRIDGE, RIGHT_EYE
from facevouch.media.source import open_media
from facevouch.progress import track_progress

RENDER_COUNT, CROPS_PER_RENDER = 16_000, 3
POINTING_FRACTION = 0.35  # of the renders; LFW has many more people, but few large rotations
MAX_POINTING_DEGREES = 60  # beyond this, Face Mesh's landmarks are unreliable
NEGATIVE_FRACTION = 0.07
SCENE_SIDE, SCENE_MARGIN = 208, 2.3  # in pixels, and in face sizes
FEATURE_SHAPE = (128, 12, 12)
EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE = 8, 64, 4e-3
CARD = {
    "name": "masked-landmarks",
    "input": "The last 12 x 12 feature map of Google's Face Mesh (Apache-2.0), which is not included.",
    "training_data": [
        "One image of each person in LFW's peopleDevTrain.txt. No terms are stated for the photographs.",
        "People 1 to 5 of Pointing'04 (N. Gourier, D. Hall and J. L. Crowley, 2004). Any use is allowed.",
    ],
    "labels": "Face Mesh's landmarks on each image before synthetic masks and glasses were added.",
}


def load_scenes(paths: list[Path]) -> list[Scene]:
    """Return a square scene around the central face of each image in `paths` that has one."""
    scenes = []
    for path in track_progress(paths, "Finding faces", len(paths)):
        with open_media(path) as source:
            image = next(source.read([0]))
        faces = get_finder().find_faces(image, search_rotated_tiles=False, search_small_tiles=False)
        if not faces or abs((face := sort_subject_first(image, faces)[0]).roll) > 0.6:
            continue
        region = RegionOfInterest(*face.centre.tolist(), SCENE_MARGIN * face.size)
        to_crop = cv2.invertAffineTransform(region.compute_crop_to_image_matrix(SCENE_SIDE))
        scenes.append(Scene(region.crop(image, SCENE_SIDE), face.warp(to_crop)))
    return scenes


def list_training_images(corpus: Path) -> tuple[list[Path], list[Path]]:
    """Return the paths of LFW's images and of Pointing'04's."""
    lfw_directory = corpus / "dev-faces" / "lfw"
    names = (lfw_directory / "protocol" / "peopleDevTrain.txt").read_text(encoding="utf-8").split()[1::2]
    lfw_paths = [path for name in names for path in sorted((lfw_directory / "images" / name).glob("*"))[:1]]
    pointing_paths = [
        path
        for person in HEAD_TRAINING_PEOPLE
        for path in sorted((corpus / "dev-poses" / person).glob("series*/*.jpg"))
        if max(abs(int(angle)) for angle in path.stem.removeprefix("tilt").split("_pan"))
        <= MAX_POINTING_DEGREES
    ]
    return lfw_paths, pointing_paths


def render_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    """Return `scene`, usually with a mask and glasses. Some stay bare, since a mask may be lowered."""
    if rng.random() < 0.88:
        scene = add_medical_mask(scene, rng)
    if rng.random() < 0.6:
        scene = add_glasses(scene, rng, concealing=rng.random() < 0.15)
    return scene


def sample_crop(scene: Scene, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return an augmented crop of `scene` and its landmarks (68, 3), which are NaN if it shows no face."""
    image, face = scene.image, scene.face
    if rng.random() < 0.5:
        image, face = np.ascontiguousarray(image[:, ::-1]), face.mirror(SCENE_SIDE)
    region, jitter = compute_crop_region(face), rng.choice([0.05, 0.13], p=[0.6, 0.4])
    x, y = face.centre + rng.normal(0, jitter, 2) * face.size
    side, angle = region.side * np.exp(rng.normal(0, jitter)), region.angle + rng.normal(0, jitter + 0.03)
    is_negative = rng.random() < NEGATIVE_FRACTION
    if is_negative:  # a part of the scene's border, which holds the background, the hair or the clothes
        side = rng.uniform(0.2, 0.7) * face.size
        x, y = rng.permutation([rng.uniform(0, SCENE_SIDE), rng.choice([side / 3, SCENE_SIDE - side / 3])])
    region = replace(region, x=x, y=y, side=side, angle=angle)
    crop = region.crop(image, INPUT_SIDE)
    if rng.random() < 0.15:  # the face is near the frame's edge
        np.rot90(crop, rng.integers(4))[: rng.integers(INPUT_SIDE // 4)] = 0
    if rng.random() < 0.3:
        crop = cv2.GaussianBlur(crop, (0, 0), rng.uniform(0.5, 2))
    gains = np.exp(rng.normal(-0.05, 0.2) + rng.normal(0, 0.06, 3))
    tone_curves = 255 * np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.normal(0, 0.25)) * gains
    crop = cv2.LUT(crop, tone_curves.clip(0, 255).astype(np.uint8))
    landmarks = face.warp(
        cv2.invertAffineTransform(region.compute_crop_to_image_matrix(INPUT_SIDE))
    ).landmarks
    return crop, np.full_like(landmarks, np.nan) if is_negative else landmarks


def compute_pose_weights(faces: list[Face]) -> np.ndarray:
    """Return sampling probabilities that favour the rotated ones of `faces`."""
    weights = np.array([1 + (face.rotation_angle / 12) ** 2 for face in faces]).clip(max=10)
    return weights / weights.sum()


def build_samples(corpus: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return features (N, 128, 12, 12) float16, and landmarks (N, 68, 3) in crop pixels."""
    lfw_scenes, pointing_scenes = map(load_scenes, list_training_images(corpus))
    lfw_weights, backbone = compute_pose_weights([scene.face for scene in lfw_scenes]), MeshBackbone()
    features = np.empty((RENDER_COUNT * CROPS_PER_RENDER, *FEATURE_SHAPE), np.float16)
    landmarks = np.empty((len(features), LANDMARK_COUNT, 3), np.float32)
    for start in track_progress(range(0, len(features), CROPS_PER_RENDER), "Rendering", RENDER_COUNT):
        if rng.random() < POINTING_FRACTION:
            scene = render_scene(pointing_scenes[rng.integers(len(pointing_scenes))], rng)
        else:
            scene = render_scene(lfw_scenes[rng.choice(len(lfw_scenes), p=lfw_weights)], rng)
        for index in range(start, start + CROPS_PER_RENDER):
            crop, landmarks[index] = sample_crop(scene, rng)
            features[index] = backbone(crop)[0]
    return features, landmarks


class LandmarkHead(nn.Module):
    """Predicts offsets from `mean_landmarks` (68, 3), in crop pixels."""

    def __init__(self, mean_landmarks: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean_landmarks", mean_landmarks)
        layers: list[nn.Module] = []
        channels = FEATURE_SHAPE[0]
        for width, kernel_size, stride in ((48, 1, 1), (64, 3, 2), (64, 3, 1), (80, 3, 2)):
            convolution = nn.Conv2d(channels, width, kernel_size, stride, kernel_size // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        hidden = [nn.Flatten(), nn.Linear(9 * channels, 112), nn.BatchNorm1d(112), nn.SiLU()]
        self.layers = nn.Sequential(*layers, *hidden, nn.Linear(112, 3 * LANDMARK_COUNT + 1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` (B, 128, 12, 12) to landmarks (B, 68, 3) and presence logits (B,)."""
        outputs = self.layers(features)
        return self.mean_landmarks + 10 * outputs[:, 1:].reshape(-1, LANDMARK_COUNT, 3), outputs[:, 0]


def compute_loss(predicted: Tensor, presence_logits: Tensor, targets: Tensor) -> Tensor:
    """Weight the eyes, which align the face for matching, and the points that define yaw and pitch."""
    is_present = ~targets[:, 0, 0].isnan()
    errors = (predicted[is_present] - targets[is_present]).abs()
    pose_errors = errors[:, [JAW[0], JAW[-1], NOSE_BRIDGE[0], CHIN], 2]
    landmark_loss = (
        errors.mean() + 0.5 * errors[:, [*LEFT_EYE, *RIGHT_EYE], :2].mean() + 0.3 * pose_errors.mean()
    )
    return landmark_loss + 2 * nn.functional.binary_cross_entropy_with_logits(
        presence_logits, is_present.float()
    )


def train_head(features: Tensor, landmarks: Tensor) -> LandmarkHead:
    head = LandmarkHead(landmarks.nanmean(dim=0)).to(memory_format=torch.channels_last)
    batch_count = len(features) // BATCH_SIZE
    optimiser = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, EPOCH_COUNT * batch_count, pct_start=0.1
    )
    for epoch in range(EPOCH_COUNT):
        total_loss = 0.0
        for indices in torch.randperm(len(features))[: batch_count * BATCH_SIZE].view(batch_count, -1):
            loss = compute_loss(*head(features[indices].float()), landmarks[indices])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total_loss += loss.item()
        print(f"Epoch {epoch + 1} of {EPOCH_COUNT}: loss {total_loss / batch_count:.3f}", flush=True)
    return head.eval()


def export_head(head: LandmarkHead, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):  # the TorchScript exporter is deprecated
        torch.onnx.export(
            head,
            (torch.zeros(1, *FEATURE_SHAPE),),
            output_directory / "model.onnx",
            input_names=["features"],
            output_names=["landmarks", "presence"],
            dynamo=False,
        )
    (output_directory / "card.json").write_text(json.dumps(CARD, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    corpus_directory, cache_directory, output_directory = map(Path, sys.argv[1:])
    torch.manual_seed(0)
    cv2.setNumThreads(1)
    cache_path = cache_directory / "masked_landmark_samples.npz"
    if not cache_path.exists():
        np.savez(cache_path, *build_samples(corpus_directory, np.random.default_rng(0)))
    export_head(train_head(*map(torch.from_numpy, np.load(cache_path).values())), output_directory)
