"""Access to Keras's stack frames, only for opening the stored file that `load_model` is reading."""

import traceback
from collections.abc import Iterator
from types import FrameType


def iterate_keras_frames(package: str) -> Iterator[FrameType]:
    """Yields the stack frames of functions in `keras.src.<package>` or `tf_keras.src.<package>`, innermost first."""
    for frame, _ in traceback.walk_stack(None):
        if f"keras.src.{package}." in frame.f_globals.get("__name__", ""):
            yield frame
