"""Films held shrunken in memory, served as augmented batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset

from runtime.backends.base import Backend
from runtime.backends.candidates import IMPLANT, INVERTED, NOISY, STITCHED, TURNS
from runtime.backends.preprocess import normalise, shrink, whole_bands
from runtime.geometry import VERTEBRA_COUNT, Array, Box
from runtime.locate import find_spine
from runtime.read.film import Film
from train.augment import paper_tones, smooth_noise, strong_tones, warp
from train.config import NetworkConfig, Recipe
from train.films import open_film
from train.hardships import Scene, add_hardships, choose_presentation, marked_cells
from train.labels.labelled import LabelledFilm, sound_labels
from train.partial import WHOLE, Coverage, complete
from train.targets import build_targets
from train.views import paper_frame, sideways_frame, strong_frame

NOISE_SHARE = 0.015  # of an epoch's films, under strong augmentation
TAUGHT_SHARE = 0.4  # of the images that a teacher could see; it costs as much as the student's step
SUSPECTED = 0.2  # the probability from which a film may have a trait
FINENESS = 2.05  # a held spine's height over the input's, so that close views are sharp


@dataclass(frozen=True)
class Example:
    pixels: Array  # uint8, with square pixels
    landmarks: Array  # (17, 4, 2); where there is no spine, they only steer the crop
    trusted: Array  # (17,) vertebrae whose corners are fit to learn from
    has_spine: bool = True
    coverage: Coverage = WHOLE
    suspected_traits: tuple[int, ...] = ()  # that the film may have of its own


def load_examples(
    films: Sequence[LabelledFilm], input_height: int, judge: Backend | None = None
) -> list[Example]:
    """The films whose labels are sound or can be repaired, upright.

    No label says whether a film has implants, noise or a seam. Where `judge` suspects one, the
    film does not teach that it has none.
    """
    examples = []
    for labelled, film, label, is_sound in sound_labels(films):
        film = film.upright()
        landmarks, coverage = complete(
            film.from_source(label), labelled.places, labelled.knows_levels, film.height
        )
        trusted = coverage.labelled.copy()
        trusted[coverage.labelled] = is_sound
        spine_share = np.ptp(landmarks[..., 1]) / film.height
        pixels, scale = _shrunken(film, round(FINENESS * input_height / spine_share))
        suspected = _suspected_traits(film, judge) if judge and judge.info.describes_film else ()
        examples.append(Example(pixels, landmarks * scale, trusted, True, coverage, suspected))
    return examples


def _suspected_traits(film: Film, judge: Backend) -> tuple[int, ...]:
    seen = find_spine(film, judge).traits
    chances = {IMPLANT: seen.implant, NOISY: seen.noisy, STITCHED: seen.stitched}
    return tuple(trait for trait, chance in chances.items() if chance > SUSPECTED)


def load_negatives(paths: Sequence[Path], input_height: int) -> list[Example]:
    """Films that show no frontal spine."""
    height = round(FINENESS * input_height)
    return [_negative(_shrunken(open_film(path).upright(), height)[0]) for path in paths]


def _shrunken(film: Film, height: int) -> tuple[Array, Array]:
    """The film as uint8 of this height, and the x, y scale from source pixels."""
    box = whole_bands(Box(0, 0, film.width, film.height), height)
    width = round(height * box.width / (box.height * film.pixel_aspect))
    small = normalise(shrink(film.pixels, box, (height, width), film.inverted))
    pixels = cv2.normalize(small, small, 0, 255, cv2.NORM_MINMAX).round().astype(np.uint8)
    return pixels, np.array([width / box.width, height / box.height])


def _negative(pixels: Array) -> Example:
    height, width = pixels.shape
    rows = np.linspace(0.1, 0.9, VERTEBRA_COUNT)[:, None] + (-0.02, -0.02, 0.02, 0.02)
    columns = np.broadcast_to((0.45, 0.55, 0.45, 0.55), rows.shape)
    column = np.stack([columns * width, rows * height], axis=-1)
    return Example(pixels, column, np.zeros(VERTEBRA_COUNT, bool), has_spine=False)


def _noise(size: tuple[int, int], rng: np.random.Generator) -> Example:
    rows, columns = np.maximum(size / np.exp(rng.uniform(0, 4) + rng.uniform(0, 0.7, 2)), 2)
    noise = smooth_noise(size, (int(rows), int(columns)), rng)
    return _negative(np.clip(128 + 45 * noise, 0, 255).astype(np.uint8))


class Epoch(Dataset[dict[str, Array]]):
    """One pass over the examples. It depends on the seed and its number alone, so runs resume."""

    def __init__(self, examples: list[Example], config: NetworkConfig, recipe: Recipe, number: int):
        self.examples, self.config, self.recipe, self.number = examples, config, recipe, number
        noise_films = int(NOISE_SHARE * len(examples)) * recipe.strong_augmentation
        count, views = len(examples) + noise_films, 1 + recipe.paired_views
        # In pairs, it takes two epochs to come by every film.
        turn, part = divmod(number, views)
        order = np.random.default_rng([recipe.seed, turn]).permutation(count).repeat(views)
        self.order = order[::-1][:count] if part else order[:count]

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, position: int) -> dict[str, Array]:
        config, recipe = self.config, self.recipe
        rng = np.random.default_rng([recipe.seed, self.number, position + 1])
        index = self.order[position]
        is_noise = index >= len(self.examples)
        example = _noise(config.input_size, rng) if is_noise else self.examples[index]
        mirrored = rng.random() < 0.5
        scene, clean = self._scene(example, mirrored, rng)
        trusted = example.trusted & scene.shows_spine
        targets = build_targets(
            scene.landmarks, trusted, config, recipe, rng, scene.exposed_rows, example.coverage
        )
        targets["heatmap"] *= scene.shows_spine
        targets["heatmap_mask"] |= not scene.shows_spine
        is_taught = scene.shows_spine and scene.is_aligned and rng.random() < TAUGHT_SHARE
        return {
            "image": normalise(scene.image)[None],
            "clean": normalise(clean)[None],
            "film": np.array(index),
            "handedness": np.array(-1 if mirrored else 1, np.float32),
            "is_taught": np.array(is_taught),
            "traits": scene.traits,
            "marks": marked_cells(scene),
            "pixel_aspect": np.array(scene.pixel_aspect, np.float32),
            **targets,
        }

    def _scene(
        self, example: Example, mirrored: bool, rng: np.random.Generator
    ) -> tuple[Scene, Array]:
        """What the network is shown, and the same view before its tones were changed."""
        size, strong = self.config.input_size, self.recipe.strong_augmentation
        pixels, landmarks = example.pixels, example.landmarks
        describes_film = strong and self.config.describes_film
        turns, inverted = choose_presentation(rng) if describes_film else (0, False)
        if describes_film and not example.has_spine:  # no way of holding it shows a spine
            turns, inverted = int(rng.choice((0, 0, 2, turns))), rng.random() < 0.25
        if turns % 2:
            frame, size = sideways_frame(landmarks[example.coverage.labelled], rng), size[::-1]
        elif strong:
            frame = strong_frame(pixels.shape, landmarks, size[1] / size[0], rng)
        else:
            frame = paper_frame(pixels.shape, rng)
        clean, moved, pixel_aspect = warp(pixels, landmarks, frame, size, strong, mirrored, rng)
        scene = Scene((strong_tones if strong else paper_tones)(clean, rng), moved, pixel_aspect)
        scene.shows_spine = example.has_spine and not turns and not inverted
        if describes_film:
            if not turns % 2:
                add_hardships(scene, rng)
                example.coverage.forget_guessed_traits(scene.traits)
                for trait in example.suspected_traits:
                    scene.traits[trait] = scene.traits[trait] or np.nan
            if not scene.shows_spine:
                scene.traits[:] = np.nan
            if example.has_spine:
                scene.traits[TURNS], scene.traits[INVERTED] = np.arange(4) == turns, inverted
        scene.image = np.rot90(scene.image, -turns) * np.float32(-1 if inverted else 1)
        scene.image = np.ascontiguousarray(scene.image)
        return scene, np.ascontiguousarray(np.rot90(clean, -turns))

    def batches(
        self, workers: int = 0, rank: int = 0, ranks: int = 1
    ) -> DataLoader[dict[str, Array]]:
        """One rank's equal share of each batch."""
        share = min(self.recipe.batch_size, len(self)) // ranks
        steps = len(self) // (share * ranks)
        positions = np.arange(steps * ranks * share).reshape(steps, ranks, share)[:, rank]
        return DataLoader(self, batch_sampler=positions.tolist(), num_workers=workers)
