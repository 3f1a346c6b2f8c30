"""Put the object of every frame of a video on another background. Needs PyAV: pip install av."""

import argparse
from collections import deque
from collections.abc import Iterator

import av
import numpy as np

import salnet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video")
parser.add_argument("output", help="a new .mp4 or .mkv file; it has no audio")
parser.add_argument("--background", default="green", help="a color, 'blur' or an image file")
parser.add_argument("--model", default="lc3net-lite")
args = parser.parse_args()

timestamps = deque()  # `stream` reads ahead, and keeps the order


def decode_frames(container: av.container.InputContainer) -> Iterator[np.ndarray]:
    for frame in container.decode(video=0):
        timestamps.append((frame.pts, frame.duration))
        # Phones store portrait video sideways, with a rotation for the player to apply.
        pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        yield pixels[: pixels.shape[0] // 2 * 2, : pixels.shape[1] // 2 * 2]  # for 4:2:0 chroma


with av.open(args.video) as source, open(args.output, "xb") as file, av.open(file, "w") as output:
    input_stream = source.streams.video[0]
    predictor = salnet.Predictor(args.model, workload=input_stream.frames or 1000)
    output_stream = output.add_stream("libx264", input_stream.guessed_rate)
    output_stream.cctx.time_base = input_stream.time_base
    frame_count = 0
    for result in predictor.stream(decode_frames(source)):
        frame = av.VideoFrame.from_image(result.cutout(args.background))
        frame.pts, frame.duration = timestamps.popleft()
        frame.time_base = input_stream.time_base
        if frame_count == 0:
            output_stream.cctx.width, output_stream.cctx.height = frame.width, frame.height
        output.mux(output_stream.encode(frame))
        frame_count += 1
    output.mux(output_stream.encode())
print(f"{args.output}: {frame_count} frames")
