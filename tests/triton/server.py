"""The real Triton server on the loopback interface, and a client for its HTTP protocol."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

from tests.triton.install_server import FOLDER, SERVER

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120
DATATYPES = {"float32": "FP32", "uint8": "UINT8", "int32": "INT32"}


class Refused(Exception):
    """The server answered with an error."""


class Client:
    def __init__(self, port):
        self.port = port

    def call(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request("GET" if body is None else "POST", f"/v2/{path}", body and json.dumps(body))
            response = connection.getresponse()
            answer = json.loads(response.read() or "{}")
        if response.status != 200:
            raise Refused(answer.get("error"))
        return answer

    def infer(self, model, feeds, outputs=None):
        request = {
            "inputs": [
                {
                    "name": name,
                    "shape": each.shape,
                    "datatype": DATATYPES[each.dtype.name],
                    "data": each.ravel().tolist(),
                }
                for name, each in feeds.items()
            ]
        }
        if outputs:
            request["outputs"] = [{"name": name} for name in outputs]
        dtypes = {datatype: dtype for dtype, datatype in DATATYPES.items()}
        return {
            each["name"]: np.array(each["data"], dtypes[each["datatype"]]).reshape(each["shape"])
            for each in self.call(f"models/{model}/infer", request)["outputs"]
        }

    def batches(self, model):
        """How many times the model has been called with each number of samples."""
        (statistics,) = self.call(f"models/{model}/stats")["model_stats"]
        return {each["batch_size"]: each["compute_infer"]["count"] for each in statistics["batch_stats"]}


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(repository, log):
    """A client of a server that has loaded every model of the repository."""
    client = Client(free_port())
    command = [
        FOLDER / SERVER / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={FOLDER / SERVER / 'backends'}",
        f"--http-address={HOST}",
        f"--http-port={client.port}",
        "--allow-grpc=false",
        "--allow-metrics=false",
        "--exit-timeout-secs=5",
    ]
    libraries = [sysconfig.get_config_var("LIBDIR"), str(FOLDER / "nvidia_pytriton.libs")]
    environment = {
        **os.environ,
        # A model runs in the first Python on the path.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*libraries, os.environ.get("LD_LIBRARY_PATH")])),
    }
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        _wait_until_ready(process, client, log)
        yield client
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)
        # Each model has a process of its own, in the server's group.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_ready(process, client, log):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError, Refused):
            return client.call("health/ready")
        # The server does not always exit when a model fails.
        if b"failed to load" in log.read_bytes():
            break
        time.sleep(0.1)
    raise RuntimeError(f"Triton did not become ready:\n{log.read_text(errors='replace')}")
