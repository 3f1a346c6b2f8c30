"""Training and fine-tuning: `train(load_recipe("finetune"), "my-data", "runs/mine")`."""

from salnet.training.api import train, train_zoo
from salnet.training.memory import keep_freed_memory
from salnet.training.recipe import Phase, Recipe, list_recipes, load_recipe

__all__ = [
    "Phase",
    "Recipe",
    "keep_freed_memory",
    "list_recipes",
    "load_recipe",
    "train",
    "train_zoo",
]
