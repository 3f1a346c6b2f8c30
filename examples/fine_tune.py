"""Fine-tune a trained model on a directory with images/ and masks/. Run it again to resume."""

import argparse

from salnet.training import load_recipe, train

if __name__ == "__main__":  # data workers may import this file again
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("output")
    parser.add_argument("--init", default="lc3net-lite")
    parser.add_argument("--epochs", type=float, default=10)
    args = parser.parse_args()

    recipe = load_recipe("finetune", init=args.init, epochs=args.epochs)
    model = train(recipe, args.data, args.output)
    print("held-out scores:", model.record["training"][-1].get("held_out"))
