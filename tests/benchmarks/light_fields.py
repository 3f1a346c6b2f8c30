"""What the focal stack is worth to the bundled sri-net. Rows: scenes, stack, S, MAE.

The scores with informative stacks on DUTS-TE are in its card.
"""

from dataclasses import replace

import numpy as np

import salnet
from salnet.data import find_samples, read_map, read_picture, render_stack
from salnet.data.masks import resize_map
from salnet.evaluation import score_model
from salnet.synthesis.stacks import with_synthetic_stack


def print_scores(label, predictor, samples):
    scores = score_model(predictor, samples, weighted_f=False).scores()
    print(f"| {label} | {scores['s_measure']:.4f} | {scores['mae']:.4f} |", flush=True)


def run(data):
    sri, rng = salnet.Predictor("sri-net", backend="torch"), np.random.default_rng(0)
    size = sri.config.input_size
    root = data / "light-field/rgbd"
    scenes, measured = find_samples(root, "test"), []
    for scene in scenes:
        depth = resize_map(read_map(root / f"depths/{scene.name}.png"), (size, size))
        image = read_picture(scene.image).scaled((size, size))
        measured.append(replace(scene, stack=render_stack(image, depth)))
    print_scores("measured depth | lc3net", salnet.Predictor("lc3net", backend="torch"), scenes)
    print_scores("measured depth | the retrieved slice", sri, measured)
    each = [
        replace(scene, name=f"{scene.name}/{i}", stack=[one])
        for scene in measured
        for i, one in enumerate(scene.stack)
    ]
    print_scores("measured depth | a random slice", sri, each)
    print_scores("measured depth | copies", sri, [replace(s, stack=[s.image]) for s in scenes])

    samples = find_samples(data / "DUTS-TE", "test")
    print_scores("DUTS-TE | copies", sri, [replace(s, stack=[s.image]) for s in samples])
    synthetic = [with_synthetic_stack(sample, size) for sample in samples]
    drawn = [replace(s, stack=[rng.choice(s.stack)]) for s in synthetic]
    print_scores("DUTS-TE | a random slice", sri, drawn)
