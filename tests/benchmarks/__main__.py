"""Prints salnet's speed and memory beside its peers'. Run it on an idle machine.

    python -m tests.benchmarks [GROUP ...] --data DIR --baseline CHECKOUT

DIR is the directory that docs/architecture.md describes as SALNET_DATA. CHECKOUT is another
checkout of salnet, which the groups `startup` and `cutouts` compare with. The group `light_fields`
measures accuracy, and runs only when it is named.
"""

from argparse import ArgumentParser
from importlib import import_module
from inspect import signature
from pathlib import Path

GROUPS = [
    "metrics",
    "cutouts",
    "objects",
    "pipeline",
    "inference",
    "startup",
    "files",
    "training",
    "gpu",
]

parser = ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", default=GROUPS)
parser.add_argument("--data", type=Path)
parser.add_argument("--baseline", type=Path)
arguments = parser.parse_args()
for group in arguments.groups:
    print(f"\n## {group}", flush=True)
    run = import_module(f"tests.benchmarks.{group}").run
    takes_baseline = "baseline" in signature(run).parameters
    run(arguments.data, **({"baseline": arguments.baseline} if takes_baseline else {}))
