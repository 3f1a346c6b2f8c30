"""Render a focal stack from a photograph, run SRI-Net on it, and draw the retrieved slice."""

import argparse
from pathlib import Path

import numpy as np

import salnet
from salnet.data import read_picture, render_stack

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image")
parser.add_argument("output", type=Path)
parser.add_argument("--model", default="sri-net", help="or the output of salnet convert or train")
args = parser.parse_args()

image = read_picture(args.image).scaled((256, 256))
floor = np.linspace(0, 1, 256)[:, None].repeat(256, axis=1)  # nearer towards the bottom
stack = render_stack(image, floor, focus=8)

result = salnet.Predictor(args.model)(image, focal_stack=stack)
print("retrieved slice", result.slice_index, "of distances", result.slice_distances.round(4))
args.output.mkdir(parents=True, exist_ok=True)
result.map().save(args.output / "map.png")
result.stack_sheet().save(args.output / "stack.png")
