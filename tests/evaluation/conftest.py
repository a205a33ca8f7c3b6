import pytest

from tests.support.processes import hosted


@pytest.fixture(scope="session")
def later():
    """The address of a captioner that names, and of a VQA model that always says red."""
    with hosted("tests.evaluation.later:Later", "tests.evaluation.echo:EchoAnswerer") as at:
        yield at


@pytest.fixture
def job(cli):
    """Runs `annotate` or `evaluate` without Ray; gives stdout, or stderr if it is to fail."""

    def run(command, data, out, at, *flags, expect=0):
        services = ("--captioner", at, "--vqa", at, "--workers", 0)
        code, printed, logged = cli(command, data, "--out", out, *services, *flags)
        assert code == expect, logged
        return logged if expect else printed

    return run
