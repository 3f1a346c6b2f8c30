import ast
import re
import subprocess
import sys

import salnet
from tests.scenes import ROOT


def test_importing_salnet_has_no_side_effects():
    program = (
        "import os, sys; before = dict(os.environ); import salnet;"
        "print(before == dict(os.environ), sorted({'numpy', 'torch', 'PIL'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True []\n"


def test_every_public_name_loads():
    assert all(getattr(salnet, name) for name in salnet.__all__)


def test_imports_follow_the_order_in_the_manual():
    table = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## ")[0]
    order = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    for path in ROOT.glob("salnet/**/*.py"):
        own = path.relative_to(ROOT / "salnet").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())) if own in order else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("salnet"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert max(map(order.index, used)) <= order.index(own), (path, used)
