"""Export a model to ONNX, and run the graph with ONNX Runtime, NumPy and Pillow alone."""

import argparse
import os

import numpy as np
from PIL import Image

import salnet

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must be set before the import
import onnxruntime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image")
parser.add_argument("output", metavar="FILE.onnx")
parser.add_argument("--model", default="lc3net-lite")
args = parser.parse_args()

salnet.export_onnx(args.model, args.output)

session = onnxruntime.InferenceSession(args.output)
size = session.get_inputs()[0].shape[-1]
image = Image.open(args.image).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
images = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
[logits] = session.run(["logits"], {"images": images})
print(f"{(logits > 0).mean():.0%} of the image is salient")
