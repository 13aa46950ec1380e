"""Coverage-guided fuzzing of the two readers: python -m tests.caffe.fuzz prototxt|caffemodel SECONDS.

Any exception but BridgeError, a slow input or runaway memory is a finding; it is saved under build/fuzz.
"""

import contextlib
import logging
import sys


def read_prototxt(path):
    """Through to the shape rules, which see every number in the file."""
    import caffe_bridge

    with contextlib.suppress(caffe_bridge.BridgeError):
        caffe_bridge.inspect(path, options=caffe_bridge.Options(random_weights=True))


def read_caffemodel(path):
    from caffe_bridge.caffe import caffemodel
    from caffe_bridge.support.errors import BridgeError

    with contextlib.suppress(BridgeError):
        for layer in caffemodel.read(path).values():
            for blob in filter(None, layer.blobs):
                next(blob.values.chunks(), None)


def main(reader, seconds):
    import atheris

    with atheris.instrument_imports(include=["caffe_bridge"]):
        from caffe_bridge.commands import inspect  # noqa: F401
        from caffe_bridge.layers import registry

        registry.ours()
    from tests.layers.rows import ROWS
    from tests.nets import CASES, ROOT

    logging.disable()
    folder = ROOT / "build" / "fuzz" / reader
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    seeds = [path.read_bytes() for path in CASES.glob(f"*/*/*.{reader}")]
    seeds += [text.encode() for text in ROWS.values()] if reader == "prototxt" else []
    for index, seed in enumerate(seeds):
        (folder / "corpus" / f"seed{index}").write_bytes(seed)
    scratch, read = folder / "input", globals()[f"read_{reader}"]

    def attempt(data):
        scratch.write_bytes(data)
        read(scratch)

    limits = [
        f"-max_total_time={seconds}",
        "-timeout=10",
        "-rss_limit_mb=1024",
        "-max_len=4096",
        f"-artifact_prefix={folder}/",
    ]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *limits], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
