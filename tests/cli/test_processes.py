"""What only a whole process shows: imports, memory, signals, terminals and full disks."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.nets import DIGITS, inputs, layer, write

resource = pytest.importorskip("resource", reason="needs POSIX limits")
pty = pytest.importorskip("pty", reason="needs a POSIX terminal")

COMMAND = [sys.executable, "-m", "caffe_bridge"]
MEGABYTE = 2**20


def wide_net(folder, megabytes):
    return write(
        folder,
        inputs(x=(1, 2**14))
        + layer("InnerProduct", "x", "y", f"inner_product_param {{ num_output: {megabytes * 16} }}"),
    )


def limited(kind, limit, *arguments):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)),
    )


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [(["--help"], {"numpy", "rich"}), (["inspect", *DIGITS], {"onnx", "onnxruntime", "h5py", "PIL", "rich"})],
)
def test_light_commands_import_nothing_heavy(arguments, absent):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in imported and not imported & absent


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's own count of peak memory")
def test_convert_never_holds_the_weights(here):
    script = "import caffe_bridge as cb\n"
    script += "cb.convert('net.prototxt', output='net.onnx', options=cb.Options(random_weights=True))\n"
    script += "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    wide_net(here, 400)
    peak = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) * 1024
    assert peak < 150 * MEGABYTE < 400 * MEGABYTE < (here / "net.onnx").stat().st_size
    (here / "net.onnx").unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (inputs(x=(100_000, 100_000)), "past the limit"),
        (
            inputs(x=(1, 10**6)) + layer("InnerProduct", "x", "y", "inner_product_param { num_output: 1000000 }"),
            "past the limit",
        ),
        (inputs(x=(1, 1, 9, 9)) + layer("Upsample", "x", "y", "upsample_param { scale: 1000000 }"), "past the limit"),
        (inputs(x=(1,) * 40), "past the limit"),
        (inputs(x=(40_000, 40_000)) + layer("ReLU", "x", "y"), "not enough memory"),
    ],
    ids=["input", "weights", "top", "rank", "legal_but_too_large"],
)
def test_under_a_memory_cap_huge_nets_get_a_message(text, cause, here):
    result = limited(resource.RLIMIT_AS, 3000 * MEGABYTE, "verify", *write(here, text), "--random-weights")
    assert result.returncode == 2 and cause in result.stderr and "Traceback" not in result.stderr


def test_a_full_disk_leaves_the_earlier_file(here):
    (here / "net.onnx").write_bytes(b"earlier")
    result = limited(resource.RLIMIT_FSIZE, 10_000, "convert", *DIGITS, "-o", "net.onnx")
    assert result.returncode == 2 and "cannot be written" in result.stderr
    assert [(path.name, path.read_bytes()) for path in here.iterdir()] == [("net.onnx", b"earlier")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_the_earlier_file(number, here):
    (here / "net.onnx").write_bytes(b"earlier")
    command = [*COMMAND, "convert", *wide_net(here, 1500), "--random-weights", "-o", "net.onnx"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not any(path.stat().st_size for path in here.glob(".*.part")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0 and (here / "net.onnx").read_bytes() == b"earlier"
    assert number == signal.SIGKILL or not list(here.glob(".*.part"))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("net.prototxt", "one of the inputs"),
        ("link", "one of the inputs"),
        (".", "not a plain file"),
        ("no/net.onnx", "does not exist"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_first(output, cause, cli, here):
    files = wide_net(here, 1)
    before = files[0].read_bytes()
    (here / "link").symlink_to("net.prototxt")
    result = cli("convert", *files, "--random-weights", "-o", output)
    assert result.status == 2 and cause in result.err and files[0].read_bytes() == before


@pytest.mark.skipif(not os.path.isdir("/sys/kernel"), reason="needs a folder that even root cannot write in")
def test_a_read_only_folder_is_a_message(cli):
    result = cli("convert", *DIGITS, "-o", "/sys/kernel/net.onnx")
    assert result.status == 2 and "cannot be written" in result.err


def test_progress_shows_on_a_terminal_and_not_in_a_pipe(here):
    command = [*COMMAND, "convert", *DIGITS, "-o", "net.onnx"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True, env=os.environ | {"TERM": "xterm"})
    assert b"Writing weights" in os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)
