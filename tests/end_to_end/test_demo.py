import re

import pytest

from lookhere.results import SURE
from lookhere_services.models.owl.finder import DEFAULT_FINDER
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER
from tests.support.needs import need_weights
from tests.support.processes import lookhere


@pytest.mark.slow
@pytest.mark.weights
def test_the_demo_steers_real_captions_and_writes_a_report(tmp_path):
    need_weights(DEFAULT_CAPTIONER)
    need_weights(DEFAULT_ANSWERER)
    need_weights(DEFAULT_FINDER)
    # It takes minutes on one thread, longer than the usual limit for hangs.
    lines = lookhere("demo", "--out", tmp_path, timeout=1200).stdout.splitlines()
    for name in ("flag", "helmet", "spoon"):
        [line] = [line for line in lines if f"box on the {name}:" in line]
        assert name in line.partition(":")[2]
    for line in (line for line in lines if "box on the" in line):
        confidence, mark = re.search(r" \[([01]\.\d\d)(, unsure: .+\?)?\]$", line).groups()
        assert float(confidence) <= SURE if mark else float(confidence) >= SURE
    assert any("What color is her suit?: an orange suit" in line for line in lines)
    [cup] = [line for line in lines if "box on the cup:" in line]
    assert "of coffee" in cup, "a detail that the second look has checked"
    assert "Successes" in (tmp_path / "report.html").read_text()
