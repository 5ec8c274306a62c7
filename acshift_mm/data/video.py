"""Read a video's frames and their times, with PyAV."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from mmengine.utils import digit_version

from ..compat.skipped_video import logged_damage
from ..errors import InputError
from ..tree import Settings

# FFmpeg goes by a file's content, and would open whatever a playlist names.
_OPENING: Settings = dict(container_options=dict(protocol_whitelist="none"))
if digit_version(av.__version__) < (19,):  # These would refuse a title that is not UTF-8.
    _OPENING["metadata_errors"] = "ignore"
# A broken header can send FFmpeg to a place before the start of the file.
_READ_ERRORS = (av.FFmpegError, OSError)
# In seconds. An MP4 holds no longer frame at MPEG's 90 kHz.
_LONGEST_GAP = 6 * 3600


class Frame(NamedTuple):
    """Upright pixels in BGR. ``time`` and ``duration`` are in the video's ``time_base``."""

    pixels: np.ndarray
    time: int
    duration: int


def _quarter_turns(frame: av.VideoFrame) -> int:
    """Return the turns that set a frame upright: phones store portrait videos on their side."""
    return round(frame.rotation / 90)


class Video:
    """A file whose first frame can be read.

    ``count`` is the number of frames that its header gives, or 0. Once ``frames`` has run to its
    end, ``damaged`` tells whether a part of the file was broken or missing.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no video at {path}.")
        self.path, self.damaged = path, False
        with self._open() as container, closing(self._decode(container)) as frames:
            stream = next(iter(container.streams.video), None)
            if not (stream and stream.codec_context and (first := next(frames, None))):
                raise self._unreadable()
            assert stream.time_base
            self.time_base, self.count = stream.time_base, stream.frames
            self.rate = stream.average_rate or stream.guessed_rate
            self.size = (first.width, first.height)
            aspect = stream.sample_aspect_ratio or 1
            self.pixel_aspect = Fraction(aspect.numerator, aspect.denominator)
        if _quarter_turns(first) % 2:
            self.size = (first.height, first.width)
            self.pixel_aspect = 1 / self.pixel_aspect

    def _unreadable(self) -> InputError:
        return InputError(
            f"{self.path} cannot be read as a video: it is damaged, is a playlist, or has no "
            "pictures that FFmpeg can decode. Replace it, or leave it out."
        )

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        with self.path.open("rb") as file, logged_damage() as has_skipped:
            try:
                container = av.open(file, "r", **_OPENING)
            except _READ_ERRORS as error:
                raise self._unreadable() from error
            with container:
                yield container
            self.damaged |= has_skipped()

    def _decode(self, container: InputContainer) -> Generator[av.VideoFrame, None, None]:
        """Yield every frame that decodes, also those after a damaged place."""
        stream, packets = container.streams.video[0], 0
        # FFmpeg shortens the duration of an AVI that is smaller than its header says.
        self.damaged |= container.format.name == "avi" and (stream.duration or 0) < stream.frames
        try:
            for packet in container.demux():
                # PyAV ends with an empty packet per stream, and fails on one that began late.
                if not packet.size and packet.dts is None:
                    break
                self.damaged |= packet.is_corrupt
                if packet.size and packet.stream is stream:
                    packets += 1
                    yield from self._decode_packet(stream, packet)
        except _READ_ERRORS:
            self.damaged = True
        yield from self._decode_packet(stream, None)
        self.damaged |= packets < sum(bool(entry.size) for entry in stream.index_entries)

    def _decode_packet(
        self, stream: av.VideoStream, packet: av.Packet | None
    ) -> list[av.VideoFrame]:
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            self.damaged = True
            return []
        self.damaged |= any(frame.is_corrupt for frame in frames)
        return frames

    def frames(self) -> Generator[Frame, None, None]:
        """Yield the frames, at times that rise from 0 even where the file's clock jumps."""
        with self._open() as container:
            time, before = None, None
            step = max(round(1 / (self.rate * self.time_base)), 1) if self.rate else 1
            for frame in self._decode(container):
                # These two store only the times of decoding.
                stamp = frame.dts if container.format.name in ("avi", "asf") else frame.pts
                gap = 0 if stamp is None or before is None else stamp - before
                step = gap if 0 < gap * self.time_base < _LONGEST_GAP else step
                time, before = 0 if time is None else time + step, stamp
                pixels = np.rot90(frame.to_ndarray(format="bgr24"), _quarter_turns(frame))
                yield Frame(np.ascontiguousarray(pixels), time, frame.duration or step)
