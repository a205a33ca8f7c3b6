import os
import shutil
import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.processes import Redis
from tests.support import data, processes
from tests.support.needs import need_program

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
for name in [name for name in os.environ if name.startswith("LOOKHERE_")]:
    if not name.startswith("LOOKHERE_TEST_"):
        del os.environ[name]
# Tests of real weights get the real second look and finder; others ask for tiny ones.
os.environ["LOOKHERE_NAMER"] = os.environ["LOOKHERE_FINDER"] = "none"
# A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def real_second_look(request, monkeypatch):
    if request.node.get_closest_marker("weights"):
        monkeypatch.delenv("LOOKHERE_NAMER")
        monkeypatch.delenv("LOOKHERE_FINDER")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Folders of a random BLIP captioner and VQA model."""
    from benchmarks.random_blip import write_tiny

    folder = tmp_path_factory.mktemp("tiny")
    return {role: write_tiny(folder / role, role, data.WORDS) for role in ("captioner", "vqa")}


@pytest.fixture(scope="session")
def tiny_owl(tmp_path_factory):
    from tests.support.owl import write_tiny_owl

    return write_tiny_owl(tmp_path_factory.mktemp("owl") / "model")


@pytest.fixture(scope="session")
def finding(tiny, tiny_owl, tmp_path_factory):
    """The address of a captioner with a random finder and second look, and a segmenter."""
    from tests.support.segmenter import SEGMENTER
    from tests.support.siglip import write_tiny_siglip

    namer = write_tiny_siglip(tmp_path_factory.mktemp("siglip"))
    models = {"namer": namer, "finder": tiny_owl, "segmenter": SEGMENTER}
    with processes.hosted(tiny["captioner"], **models) as at:
        yield at


@pytest.fixture(scope="session")
def captioner(tiny):
    from lookhere_services import load_captioner

    return load_captioner(tiny["captioner"], "cpu", "fp32")


@pytest.fixture(scope="session")
def teachable(tiny, tmp_path_factory):
    """The tiny captioner, made as easy to steer as a pretrained one.

    Its states reach the head unscrambled, and it tends to stop one token after a name's prompt.
    """
    import torch
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(tiny["captioner"], tmp_path_factory.mktemp("teachable") / "model")
    weights = load_file(tiny["captioner"] / "model.safetensors")
    for name in weights:
        if name.endswith("output.dense.weight") and "crossattention" not in name:
            weights[name] *= 0.2
    head, tables = "text_decoder.cls.predictions.transform", "text_decoder.bert.embeddings"
    weights[f"{head}.dense.weight"] = torch.eye(32)
    weights[f"{head}.dense.bias"] += 2
    weights[f"{head}.LayerNorm.weight"] *= 2
    end = weights[f"{tables}.word_embeddings.weight"][3]
    weights[f"{tables}.position_embeddings.weight"][5] = 5 * end
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def adapter(teachable, dataset, tmp_path_factory):
    """A folder with a naming adapter for that captioner, which has learned `dataset`."""
    from lookhere.datasets import DataFiles, load_dataset
    from lookhere_services.hardware import Hardware
    from lookhere_services.registry import load_nameable
    from lookhere_services.training.namer import NamerSettings, train_namer

    out = tmp_path_factory.mktemp("adapter")
    model = load_nameable(str(teachable), Hardware.choose("cpu", "fp32"), None, True)
    settings = NamerSettings(epochs=150, batch_size=5, learning_rate=0.03)
    train_namer(model, [load_dataset(DataFiles(dataset))], settings, out, out / "features")
    return out


@pytest.fixture(scope="session")
def naming(teachable, adapter):
    from lookhere_services import load_captioner

    return load_captioner(teachable, "cpu", "fp32", adapter)


@pytest.fixture(scope="session")
def answerer(tiny):
    from lookhere_services import load_answerer

    return load_answerer(tiny["vqa"], "cpu", "fp32")


@pytest.fixture
def host(gate):
    """Starts a server on a loopback socket, from a thread of this process."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(processes.hosted(**options))
        gate.allow()


@pytest.fixture(scope="session")
def address(tiny):
    """One server with both tiny models."""
    with processes.hosted(captioner=tiny["captioner"], vqa=tiny["vqa"]) as at:
        yield at


@pytest.fixture
def redis(tmp_path):
    need_program("redis-server")
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture
def waiting_for_redis(monkeypatch):
    """Servers in this process wait for Redis, which a tiny encoder could otherwise outrun."""
    monkeypatch.setattr("lookhere_services.serving.engine._REDIS_HEAD_START", None)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return data.write_dataset(tmp_path_factory.mktemp("data"), images=6)


@pytest.fixture(scope="session")
def long_dataset(tmp_path_factory):
    """Far more images than a run has in flight, so that it can be stopped part-way."""
    return data.write_dataset(tmp_path_factory.mktemp("long"), images=30)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process; gives its exit code, stdout and stderr."""
    import logging

    from lookhere_cli.main import main

    def run(*words):
        handler, handlers = signal.getsignal(signal.SIGTERM), logging.root.handlers[:]
        capsys.readouterr()
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        finally:
            signal.signal(signal.SIGTERM, handler)
            logging.root.handlers[:] = handlers
        return (code, *capsys.readouterr())

    return run


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Controls the servers that this test starts with `gate.model`."""
    from tests.support.backends import Gate

    (folder := tmp_path / "gate").mkdir()
    monkeypatch.setenv("TEST_GATE", str(folder))
    yield Gate(folder)
    Gate(folder).allow()
