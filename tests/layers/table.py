"""Makes the table in docs/layers.md from the registry, and from which tests use each layer."""

import tempfile
from pathlib import Path

from caffe_bridge import Options
from caffe_bridge.layers import registry
from caffe_bridge.load import loader
from tests.layers.rows import CHECKED_AGAINST_OPENCV, ROWS
from tests.nets import ROOT, cases, write

PAGE = ROOT / "docs" / "layers.md"
HEADER = "| Type | From | What to know | Checked against |\n| --- | --- | --- | --- |\n"
CAFFE, OPENCV, SOURCE = "Caffe", "OpenCV", "our reading"


def classes_in(net, weights=None):
    loaded = loader.examine(loader.Sources.of(net, weights), Options(l2_over="sample"), needs_weights=False)
    sources = {row.type for row in loaded.rows} & {"Input", "MemoryData"}
    return {type(node.layer) for node in loaded.net.nodes} | {
        kind for kind in registry.ours().classes if kind.type_name in sources
    }


def checks():
    """The strongest check of each layer."""
    found = []
    for case in cases("core", "dialects", "bvlc", "forks", "options"):
        found.append((SOURCE if "formula" in case.spec["oracle"] else CAFFE, classes_in(*case.files)))
    with tempfile.TemporaryDirectory() as folder:
        for name, text in ROWS.items():
            found.append((OPENCV if name in CHECKED_AGAINST_OPENCV else SOURCE, classes_in(*write(Path(folder), text))))
    return {kind: check for check in (SOURCE, OPENCV, CAFFE) for how, kinds in found if how == check for kind in kinds}


def row(kind, check):
    name = f"Python: `{'.'.join(kind.stands_for)}`" if kind.stands_for else kind.type_name
    rule = next(
        (
            each.__doc__
            for each in kind.__mro__[:2]
            if each.__doc__ and (each is kind or each.__name__ in ("UndecidedL2", "Recurrent"))
        ),
        "",
    )
    facts = [
        kind.recognised_by and f"Recognised by {kind.recognised_by}.",
        " ".join(rule.split()).replace("*", "\\*"),
        kind.limits and f"**{kind.limits}.**",
    ]
    return f"| {name} | {kind.fork} | {' '.join(filter(None, facts))} | {check} |\n"


def page():
    checked = checks()
    untested = [kind.__name__ for kind in registry.ours().classes if kind not in checked]
    assert not untested, f"these layers need rows in tests/layers/rows.py: {untested}"
    return (
        PAGE.read_text().partition(HEADER)[0]
        + HEADER
        + "".join(row(kind, checked[kind]) for kind in registry.ours().classes)
    )


if __name__ == "__main__":
    PAGE.write_text(page())
