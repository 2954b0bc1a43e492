"""A film as a picture that any program opens, with nothing drawn on it."""

import cv2
import numpy as np

from ..read.film import Film

WINDOW_PERCENTILES = (0.1, 99.9)  # a saturated marker lies outside them
SAMPLES_A_SIDE = 512


def plain_png(film: Film) -> bytes:
    """8-bit grey with bone bright. It is neither turned nor resized, so that points carry over."""
    step = max(1, min(film.height, film.width) // SAMPLES_A_SIDE)
    low, high = np.percentile(film.pixels[::step, ::step], WINDOW_PERCENTILES)
    grey = np.clip(film.pixels.astype(np.float32), low, high, dtype=np.float32)
    grey -= low
    grey = cv2.convertScaleAbs(grey, alpha=255 / ((high - low) or 1))
    return cv2.imencode(".png", ~grey if film.inverted else grey)[1].tobytes()
