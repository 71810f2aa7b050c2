"""Writes pictures to an MP4 or GIF file as they come, so that memory does not grow with its length."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policygrad.errors import UsageError, require
from policygrad.io.atomic import replacing
from policygrad.io.outputs import explaining_failure


class Format(NamedTuple):
    codec: str
    pixels: str
    options: dict[str, str]


FORMATS = {
    ".mp4": Format("libx264", "yuv420p", {"preset": "veryfast", "crf": "20"}),
    ".gif": Format("gif", "pal8", {"gifflags": "0"}),  # its differences of frames ignore their palettes
}
SUFFIXES = list(FORMATS)


@contextlib.contextmanager
def encoding(path: Path, rate: float) -> Iterator[Callable[[Any], None]]:
    """Yields a function that adds one RGB picture. `path` appears whole or not at all."""
    av, suffix = require("av", "video"), path.suffix.lower()
    with contextlib.ExitStack() as stack:
        with explaining_failure(path):
            # As a Python file, because FFmpeg would read a colon in the name as a protocol's.
            file = stack.enter_context(stack.enter_context(replacing(path)).open("wb"))
            film = _Film(av, stack.enter_context(av.open(file, "w", suffix[1:])), FORMATS[suffix], rate)
        yield explaining_failure(path)(film.add)
        with explaining_failure(path):
            film.finish()
            stack.close()


class _Film:
    def __init__(self, av: Any, container: Any, kind: Format, rate: float) -> None:
        self._av, self._container, self._count = av, container, 0
        self._period = 1 / Fraction(rate).limit_denominator(1000)
        self._stream = container.add_stream(kind.codec, 1 / self._period, kind.options, pix_fmt=kind.pixels)
        self._codec, self._needs_palette = self._stream.codec_context, kind.pixels == "pal8"
        self._codec.thread_type = "FRAME"  # so that encoding goes on while the next picture is drawn
        self._palettes: Any = None

    def add(self, picture: Any) -> None:
        picture = np.asarray(picture)
        if picture.dtype != np.uint8 or picture.shape[2:] not in ((3,), (4,)) or not picture.size:
            got = f"{picture.dtype} of shape {picture.shape}" if picture.ndim else repr(picture.item())
            raise UsageError(f"The environment's render must give uint8 [height, width, 3], but gave {got}.")
        height, width, _ = picture.shape
        even = np.pad(picture[..., :3], [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # as H.264 needs
        frame = self._av.VideoFrame.from_ndarray(even, "rgb24")
        if not self._count:
            self._codec.width, self._codec.height = frame.width, frame.height
        frame = frame.reformat(self._codec.width, self._codec.height)
        frame.pts, frame.time_base = self._count, self._period
        self._count += 1
        self._container.mux(self._stream.encode(self._indexed(frame) if self._needs_palette else frame))

    def _indexed(self, frame: Any) -> Any:
        """Each frame gets its own 256 colours. One palette for all would have to wait for the last."""
        if self._palettes is None:
            self._palettes = graph = self._av.filter.Graph()
            source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=self._period)
            split, choose = graph.add("split"), graph.add("palettegen", "stats_mode=single")
            apply = graph.add("paletteuse", "new=1:dither=none")
            graph.link_nodes(source, split, apply, graph.add("buffersink"))
            split.link_to(choose, 1, 0)
            choose.link_to(apply, 0, 1)
        self._palettes.push(frame)
        return self._palettes.pull()

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
