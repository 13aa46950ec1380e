"""python -m benchmarks.pycaffe PYTHON_WITH_CAFFE MODELS

MODELS has the folders mtcnn_pnet, mtcnn_rnet and mtcnn_onet, each with net.prototxt and weights.caffemodel.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

_TARGET = 0.5
_TURNS = 3


def _seconds(python: str, module: str, models: str) -> float:
    command = [python, str(Path(__file__).with_name("mtcnn.py")), module, models]
    return float(subprocess.check_output(command, env=os.environ | {"GLOG_minloglevel": "2"}))


def main(python_with_caffe: str, models: str) -> int:
    turns = [
        (_seconds(python_with_caffe, "caffe", models), _seconds(sys.executable, "caffe_bridge.pycaffe", models))
        for _ in range(_TURNS)
    ]
    theirs, ours = map(statistics.median, zip(*turns))
    print(f"real pycaffe {1000 * theirs:.1f} ms, ours {1000 * ours:.1f} ms: {ours / theirs:.2f} (target {_TARGET})")
    return int(ours / theirs > _TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
