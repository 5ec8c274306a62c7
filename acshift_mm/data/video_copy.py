"""Write drawn frames as an MP4 with the size and timing of their video, with PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.video.reformatter import Colorspace
from PIL.Image import Image

from .video import Frame, Video

# Each frame goes to the disk as a fragment, so a killed run's file plays. Closing the file makes
# it an ordinary MP4.
_MP4 = dict(movflags="hybrid_fragmented+frag_every_frame", flush_packets="1")
# The encoder holds no frame back, so each packet belongs to the frame just given.
_H264 = dict(tune="zerolatency", preset="veryfast", crf="20")


@contextmanager
def drawn_copy(video: Video, path: Path) -> Iterator[Callable[[Image, Frame], None]]:
    """Give a function that adds a picture to the file, in the place of a frame of ``video``."""

    def add(picture: Image, source: Frame) -> None:
        frame = av.VideoFrame.from_image(picture.resize(video.size))
        frame.pts, frame.time_base = source.time, video.time_base
        for packet in stream.encode(frame):
            packet.duration = source.duration
            container.mux(packet)

    try:
        with av.open(str(path.absolute()), "w", "mp4", container_options=_MP4) as container:
            stream = container.add_stream("libx264", video.rate, _H264)
            codec = stream.codec_context
            codec.width, codec.height = video.size
            codec.time_base = stream.time_base = video.time_base
            codec.sample_aspect_ratio = video.pixel_aspect
            # The usual 4:2:0 needs even sides.
            codec.pix_fmt = "yuv444p" if codec.width % 2 or codec.height % 2 else "yuv420p"
            codec.colorspace = Colorspace.ITU601  # What PyAV converts to. Players would guess.
            yield add
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
