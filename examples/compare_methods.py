"""Score directories of maps, or models, on one dataset, and plot their curves."""

import argparse

from salnet.evaluation import evaluate, format_table, plot_curves

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("methods", nargs="+")
parser.add_argument("masks")
parser.add_argument("--curves", default="curves.png")
args = parser.parse_args()

results = evaluate(args.methods, args.masks)
print(format_table(results, "markdown", metrics=["s_measure", "mae", "max_f"]))
plot_curves(results, args.curves)
