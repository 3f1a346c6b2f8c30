"""Cut the object out of every image in a directory, and crop the result to it."""

import argparse

import salnet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images")
parser.add_argument("output")
parser.add_argument("--model")
args = parser.parse_args()

predictor = salnet.Predictor(args.model)
report = salnet.predict_files(predictor, args.images, args.output, format="cutout", crop=True)
for input_path, output_path in report.written.items():
    print(input_path, "->", output_path)
for error in report.errors:
    print("failed:", error)
