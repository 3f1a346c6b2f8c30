import runpy
import sys
from fractions import Fraction

import pytest

from tests.inference.rectangles import draw_rectangles
from tests.scenes import ROOT

av = pytest.importorskip("av")


def test_timestamps_and_rotation_are_kept(tmp_path, tiny_checkpoint, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with av.open("in.mp4", "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.cctx.width, stream.cctx.height = 64, 48
        stream.set_display_rotation(90)
        for timestamp in (0, 1, 5):
            frame = av.VideoFrame.from_image(draw_rectangles(size=(64, 48)))
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    script = str(ROOT / "examples/cut_out_video.py")
    monkeypatch.setattr(sys, "argv", [script, "in.mp4", "out.mp4", "--model", str(tiny_checkpoint)])
    runpy.run_path(script)
    with pytest.raises(FileExistsError):
        runpy.run_path(script)
    with av.open("out.mp4") as container:
        actual = [(frame.time, frame.width, frame.height) for frame in container.decode(video=0)]
    assert actual == [(0, 48, 64), (0.04, 48, 64), (0.2, 48, 64)]
