"""Writing an edge refiner's checkpoint, which `EdgeRefiner.from_pretrained` reads."""

import json
from pathlib import Path

from safetensors.torch import save as serialize

from salnet._internal.text import escape_markdown, format_markdown_table
from salnet.checkpoints import transaction
from salnet.checkpoints.card import MARKER, add_checksum
from salnet.checkpoints.directory import CARD, CONFIG, WEIGHTS, check_writable
from salnet.layers import EdgeRefiner

REFINER_NAME = "edge-refiner"

_CARD_INTRODUCTION = f"""---
library_name: salnet
tags: [image-matting, background-removal, pytorch]
---
{MARKER}

# {REFINER_NAME}

A U-Net that predicts alpha from an image and its upsampled saliency map. It corrects the edge of
an object that a saliency model has found, and finds no objects itself.

```python
from salnet.layers import EdgeRefiner

refiner = EdgeRefiner.from_pretrained("path/to/this/directory")
alpha = refiner(images, saliency).sigmoid()  # (B, 3, H, W) and (B, 1, H, W), in [0, 1]
```"""


def save_refiner(directory: Path, refiner: EdgeRefiner) -> None:
    """Write config.json, model.safetensors and a model card, as one transaction."""
    check_writable(directory)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in refiner.state_dict().items()}
    document = {
        "format_version": 1,
        "model": REFINER_NAME,
        "options": {"widths": refiner.widths},
        "record": refiner.record,
    }
    contents = {
        WEIGHTS: serialize(tensors, {"format": "pt"}),
        CONFIG: f"{json.dumps(document, indent=2)}\n".encode(),
        CARD: add_checksum(_render_card(refiner)).encode(),
    }
    transaction.replace_files(directory, contents, commit_file=WEIGHTS)


def _render_card(refiner: EdgeRefiner) -> str:
    parameter_count = sum(parameter.numel() for parameter in refiner.parameters())
    parts = [_CARD_INTRODUCTION, f"It has {parameter_count:,} parameters."]
    for number, stage in enumerate(refiner.record.get("training", []), 1):
        values = {key: stage[key] for key in stage if key != "recipe"} | stage["recipe"]
        rows = [[escape_markdown(key), escape_markdown(value)] for key, value in values.items()]
        parts += [f"## Training, stage {number}", format_markdown_table([["key", "value"], *rows])]
    return "\n\n".join(parts) + "\n"
