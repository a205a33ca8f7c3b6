import json

import pytest

from benchmarks.processes import LOOKHERE
from tests.support.data import read_jsonl
from tests.support.processes import Running, hosted, lookhere


class Runs:
    """Evaluations of one data set that a test can hold part-way, and the result they must reach."""

    def __init__(self, data, vqa, unbroken, gate, folder):
        self.data, self.gate, self.out = data, gate, folder / "run"
        self._vqa, self._unbroken, self._log = vqa, unbroken, folder / "driver.log"

    def words(self, captioner, *flags):
        services = ("--captioner", captioner, "--vqa", self._vqa)
        return ("evaluate", self.data, "--out", self.out, "--crops", 0, *services, *flags)

    def start_and_hold(self, captioner, *flags, **options):
        """The driver, with some records written and the captioner stuck in a call."""
        self.gate.hold(after=14)
        driver = Running(self._log, [*LOOKHERE, *self.words(captioner, *flags)], **options)
        try:
            driver.wait_for(lambda: self.gate.is_holding and self.size, "some records")
        except BaseException:
            driver.__exit__()
            raise
        driver.descendants()
        return driver

    @property
    def size(self):
        path = self.out / "records.jsonl"
        return path.stat().st_size if path.exists() else 0

    def assert_as_if_unbroken(self):
        for run in (self.out, self._unbroken):
            assert json.loads((run / "metrics.json").read_text())["counts"]["image"] == 30
        assert _records(self.out) == _records(self._unbroken)
        assert (self.out / "metrics.json").read_text() == (
            self._unbroken / "metrics.json"
        ).read_text()


def _records(run):
    """Without what depends on the cache, or on which questions shared a batch."""
    varying = dict.fromkeys(["features", "confidence", "on_object", "log_probability"])
    return [record | varying for record in read_jsonl(run / "records.jsonl")]


@pytest.fixture(scope="session")
def unbroken(long_dataset, address, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    with hosted(captioner="examples.colour_captioner:ColourCaptioner") as at:
        # Without Ray, so that the runs on it are held to a result made another way.
        flags = ("--crops", 0, "--workers", 0, "--captioner", at, "--vqa", address)
        lookhere("evaluate", long_dataset, "--out", out, *flags)
    return out


@pytest.fixture
def runs(long_dataset, address, unbroken, gate, tmp_path):
    return Runs(long_dataset, address, unbroken, gate, tmp_path)
