import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from nuwa_lip_diffusers.evaluation import Method, Protocol, evaluate, runner, scorers, summary

pytestmark = pytest.mark.slow
SMALL = Protocol(size=32)


def recorder(name="recorder", **fields):
    """A method that returns what it was given, and the list of its calls."""
    calls = []

    def fill(*arguments):
        calls.append(arguments)
        return arguments[0]

    return Method(name, fill, **fields), calls


def quality(report):
    return [{**result.metrics, "seconds": None, "peak_memory": None} for result in report.results]


def test_every_method_gets_the_same_blanked_photo_mask_prompt_and_seed(photos, tmp_path):
    (first, calls), (second, other_calls) = recorder("first"), recorder("second")
    report = evaluate(photos, [first, second], tmp_path / "report", SMALL)
    np.testing.assert_equal(calls, other_calls)
    assert len({seed for *_, seed in calls}) == 6
    assert all(hole.any() and (photo[hole] == 128).all() for photo, hole, *_ in calls)
    assert [result.name for result in report.results] == ["Original", "first", "second", "Telea (OpenCV)"]
    _, grey, twin, telea = report.results
    assert grey.metrics["outside_change"].value == telea.metrics["outside_change"].value == 0
    assert telea.difference_from_first["seam_step"].high < 0
    for name in ("psnr", "lpips", "clip_score", "clip_distance"):  # paired, so equal pictures leave no interval
        assert grey.metrics[name].low < grey.metrics[name].high
        assert twin.difference_from_first[name].low == twin.difference_from_first[name].high == 0


def test_a_shuffled_caption_is_the_prompt_but_the_right_one_is_scored(photos, tmp_path):
    (right, calls), (wrong, wrong_calls) = recorder("right"), recorder("wrong", wrong_captions=True)
    report = evaluate(photos, [right, wrong], tmp_path / "report", SMALL)
    assert all(one[2] != other[2] for one, other in zip(calls, wrong_calls, strict=True))
    assert report.results[2].difference_from_first["clip_score"].value == 0


def test_an_interrupted_run_resumes_to_the_same_figures(photos, tmp_path):
    method, calls = recorder()

    def fail_later(*arguments):
        if len(calls) == 5:  # the warm-up and four photos
            raise KeyboardInterrupt
        return method.fill(*arguments)

    with pytest.raises(KeyboardInterrupt):
        evaluate(photos, [replace(method, fill=fail_later)], tmp_path / "resumed", SMALL)
    resumed = evaluate(photos, [method], tmp_path / "resumed", SMALL)
    assert len(calls) == 5 + 1 + 2
    assert quality(resumed) == quality(evaluate(photos, [method], tmp_path / "fresh", SMALL))


def test_only_what_changed_is_painted_again(photos, tmp_path):
    method, calls = recorder()

    def painted(method=method, protocol=SMALL):
        calls.clear()
        evaluate(photos, [method], tmp_path / "report", protocol, floor=False, rows=0)
        return len(calls[1:])

    assert [painted(), painted()] == [6, 0]
    Image.new("RGB", (40, 40), "red").save(photos / "3.png")
    assert painted() == 1
    assert painted(replace(method, settings={"top_k": 2})) == painted(protocol=replace(SMALL, seed=1)) == 6


def test_weights_that_cannot_be_had_leave_their_metrics_missing_until_they_can(photos, tmp_path, monkeypatch):
    def offline():
        raise OSError("no network")

    method, calls = recorder()
    with monkeypatch.context() as patch:
        patch.setattr(scorers, "load_open_clip", offline)
        patch.setattr(scorers, "load_lpips", offline)
        report = evaluate(photos, [method], tmp_path / "report", SMALL)
    saved = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert set(saved["missing"]) == {"fid", "clip_score", "clip_distance", "lpips"}
    assert {name for name, value in saved["results"][1]["metrics"].items() if value is None} == set(saved["missing"])
    assert "LPIPS is missing: no network" in report.notes()

    monkeypatch.setattr(runner, "check_weights", lambda path: None)
    monkeypatch.setattr(scorers.Inception, "load", lambda *_: lambda pixels: pixels.double().mean((2, 3)))
    monkeypatch.setattr(summary, "FEATURES", 3)
    calls.clear()
    report = evaluate(photos, [method], tmp_path / "report", SMALL, inception=tmp_path / "inception.pth")
    assert not calls and not report.missing
    assert all(report.results[1].metrics[name].value for name in saved["missing"])


def test_blocks_leave_the_means_as_they_are(photos, tmp_path, monkeypatch):
    whole = evaluate(photos, [], tmp_path / "report", SMALL).results[1].metrics
    monkeypatch.setattr(summary, "BLOCK", 4)
    in_blocks = evaluate(photos, [], tmp_path / "report", SMALL).results[1].metrics
    for name in ("clip_score", "lpips", "psnr", "outside_change", "seam_step", "seconds"):
        assert in_blocks[name].value == pytest.approx(whole[name].value)


def test_no_picture_stays_in_memory(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "load_scorers", lambda *_: scorers.Scorers(missing={"fid": "", "clip_distance": ""}))
    monkeypatch.setattr(summary, "BLOCK", 5)
    for index in range(50):
        (tmp_path / "many").mkdir(exist_ok=True)
        (tmp_path / "many" / f"{index}.png").write_bytes((photos / "0.png").read_bytes())
    peaks = []
    for limit in (5, 50):
        method, protocol = Method("copy", lambda photo, *_: photo), Protocol(shapes=("box",), limit=limit)
        tracemalloc.start()
        evaluate(tmp_path / "many", [method], tmp_path / str(limit), protocol, floor=False, rows=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 45 * 256 * 256 / 2  # half of what the masks alone would take


def test_unreadable_photos_and_black_results_are_reported(photos, tmp_path):
    (photos / "2.png").write_bytes(b"not a photo")
    report = evaluate(photos, [Method("checked", lambda photo, *_: photo * 0)], tmp_path / "report", SMALL)
    assert (report.data["photos"], list(report.skipped)) == (5, ["2.png"])
    assert [result.black_pictures for result in report.results] == [0, 5, 0]
    assert sum("2.png" in note or "from checked: 5" in note for note in report.notes()) == 2


def test_one_photo_without_a_caption(photos, tmp_path):
    (photos / "metadata.jsonl").unlink()
    metrics = evaluate(photos, [], tmp_path / "report", replace(SMALL, limit=1)).results[1].metrics
    assert metrics["clip_score"] is None and metrics["clip_distance"] is None and metrics["psnr"].value > 10


def test_other_peoples_files_are_left_alone(photos, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("mine")
    for output, message in {tmp_path / "site": "other than a report", photos / "report": "inside the data"}.items():
        with pytest.raises(ValueError, match=message):
            evaluate(photos, [], output, SMALL)
    assert (tmp_path / "site" / "index.html").read_text() == "mine" and not (photos / "report").exists()
