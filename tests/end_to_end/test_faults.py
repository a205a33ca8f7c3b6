"""Runs whose parts are killed. Each must end exactly as an unbroken run does."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest

from benchmarks.processes import LOOKHERE, free_port, served
from tests.support.data import png, read_jsonl
from tests.support.processes import Running, assert_only_loopback, lookhere, wait_until

pytestmark = pytest.mark.slow

AGENTS = ("ray::Dashboard", "ray::RuntimeEnv")


@pytest.fixture
def captioner(host, gate):
    return host(captioner=gate.model)


def ray_workers(driver):
    return [each for each in driver.descendants() if "ray::_Worker" in " ".join(each.cmdline())]


def test_a_private_ray_stays_on_loopback_and_outlives_a_killed_worker(runs, captioner):
    with runs.start_and_hold(captioner) as driver:
        assert_only_loopback([driver.process, *driver.descendants()])
        [raylet] = [each for each in driver.descendants() if each.name() == "raylet"]
        assert raylet.nice() >= max(10, os.nice(0))
        settings = raylet.environ()
        assert (
            settings["RAY_USAGE_STATS_ENABLED"]
            == settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
            == "0"
        )
        assert settings["RAY_USAGE_STATS_REPORT_URL"] == "disabled"
        assert Path(settings["HOME"], "ray_bootstrap_config.yaml").read_text().strip() == "{}"
        assert Path(settings["HOME"]) != Path.home()
        second = lookhere(*runs.words(captioner), expect=2)
        assert "another run is writing" in second.stderr
        ray_workers(driver)[0].kill()
        runs.gate.allow()
        driver.finish()
        wait_until(lambda: not driver.descendants(), "Ray to end", 30)
    runs.assert_as_if_unbroken()


def test_a_service_killed_and_restarted(runs, gate):
    flags = ("--model", gate.model, "--port", str(free_port()))
    with served("captioner", *flags) as first, runs.start_and_hold(first.address) as driver:
        first.process.kill()
        first.process.wait()
        gate.allow()
        with served("captioner", *flags):
            driver.finish()
    runs.assert_as_if_unbroken()


def test_a_service_restarted_with_other_weights(runs, gate, captioner):
    port = ("--port", str(free_port()))
    with (
        served("captioner", "--model", gate.model, *port) as first,
        runs.start_and_hold(first.address) as driver,
    ):
        first.process.kill()
        first.process.wait()
        with served("captioner", "--model", "tests.support.backends:Retrained", *port):
            assert "replied with model revision retrained" in driver.finish(expect=1)
    gate.allow()
    lookhere(*runs.words(captioner, "--workers", 0))
    runs.assert_as_if_unbroken()


def test_one_of_two_replicas_killed(runs, gate, captioner):
    with served("captioner", "--model", gate.model) as doomed:
        with runs.start_and_hold(f"ipv4:{doomed.address},{captioner}") as driver:
            doomed.process.kill()
            gate.allow()
            driver.finish()
        assert gate.calls_to(doomed.process) > 1
    runs.assert_as_if_unbroken()


def test_a_service_that_never_comes_back(runs, gate, captioner):
    with (
        served("captioner", "--model", gate.model) as doomed,
        runs.start_and_hold(doomed.address, "--patience", 1) as driver,
    ):
        doomed.process.kill()
        assert f"cannot reach {doomed.address}" in driver.finish(expect=1)
    # What was finished is kept, and the images in flight are not written off as errors.
    kinds = [record["kind"] for record in read_jsonl(runs.out / "records.jsonl")]
    assert 0 < kinds.count("image") < 30
    assert (kinds[-1], "error" in kinds) == ("image", False)
    gate.allow()
    lookhere(*runs.words(captioner, "--workers", 0))
    runs.assert_as_if_unbroken()


def test_a_killed_driver_and_a_torn_line(runs, captioner):
    with runs.start_and_hold(captioner) as driver:
        driver.process.kill()
        # Ray's two agents linger for a while, trying to report the death of the rest.
        wait_until(
            lambda: all(each.name().startswith(AGENTS) for each in driver.descendants()), "Ray"
        )
    os.truncate(runs.out / "records.jsonl", runs.size - 9)
    whole_lines = (runs.out / "records.jsonl").read_text().rpartition("\n")[0]
    runs.gate.allow()
    # A server of its own, as the first may yet run calls that the dead driver left in its queue.
    with served("captioner", "--model", runs.gate.model) as second:
        warm_up = runs.gate.calls_to(second.process)
        lookhere(*runs.words(second.address, "--workers", 0))
        assert runs.gate.calls_to(second.process) - warm_up == 30 - whole_lines.count('"file":')
    runs.assert_as_if_unbroken()


def test_a_full_disk(runs, captioner):
    with runs.start_and_hold(captioner) as driver:
        # The driver's files may grow no further, which is what a full disk is to it.
        driver.process.rlimit(resource.RLIMIT_FSIZE, (runs.size + 100,) * 2)
        runs.gate.allow()
        assert "run again to resume" in driver.finish(expect=2)
    lookhere(*runs.words(captioner, "--workers", 0))
    runs.assert_as_if_unbroken()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_ctrl_c_and_sigterm_leave_no_process(runs, captioner, number, code):
    with runs.start_and_hold(captioner) as driver:
        # A terminal signals the whole group, which this test made for the driver.
        (os.killpg if number == signal.SIGINT else os.kill)(driver.process.pid, number)
        assert "Traceback" not in driver.finish(expect=code)
        wait_until(lambda: not driver.descendants(), "Ray to end", 30)


def test_ctrl_c_stops_a_command_with_its_own_server(gate, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    gate.hold()
    with Running(
        tmp_path / "log", [*LOOKHERE, "caption", tmp_path / "a.png", "--model", gate.model]
    ) as command:
        command.wait_for(lambda: gate.is_holding, "the call")
        command.process.send_signal(signal.SIGINT)
        gate.allow()
        assert command.finish(expect=130).endswith("lookhere: interrupted\n")


def test_annotate_resumes_after_a_kill(long_dataset, gate, captioner, tmp_path):
    out = tmp_path / "out.jsonl"
    words = ("annotate", long_dataset, "--out", out, "--captioner", captioner)
    gate.hold(after=14)
    with Running(tmp_path / "log", [*LOOKHERE, *words]) as driver:
        driver.wait_for(lambda: gate.is_holding and out.stat().st_size, "some lines")
    os.truncate(out, out.stat().st_size - 5)
    gate.allow()
    assert lookhere(*words, "--workers", 0).stdout.startswith(
        "90 regions = 90 captioned + 0 errors"
    )
    expected = [10 * image + kind for image in range(1, 31) for kind in (1, 2, 3)]
    assert sorted(line["annotation_id"] for line in read_jsonl(out)) == expected


def test_resuming_with_other_settings_data_or_models_is_refused(
    runs, unbroken, captioner, host, tiny, dataset
):
    shutil.copytree(unbroken, runs.out)
    same = runs.words(captioner)
    for words, cause in (
        ((*same, "--beams", 2), "settings.decoding.beams was 1 and is now 2"),
        ((same[0], dataset, *same[2:]), "belongs to other data"),
        ((*same[:-1], host(vqa=tiny["vqa"], precision="bf16")), "models.vqa.precision"),
    ):
        assert cause in lookhere(*words, expect=2).stderr
    runs.assert_as_if_unbroken()


def test_wrong_addresses_fail_at_once(runs, captioner):
    away = f"127.0.0.1:{free_port()}"
    assert f"cannot reach {away}" in lookhere(*runs.words(away), expect=1).stderr
    done = lookhere(*runs.words(captioner, "--ray", away), expect=1)
    assert f"cannot reach a Ray cluster at {away}" in done.stderr
