import importlib
import sys

from nuwa_lip_diffusers.hub.import_hook import when_imported


def test_the_action_waits_for_the_import_and_sees_the_whole_module(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    when_imported("imported_late", lambda module: seen.append(module.answer))
    assert not seen and "imported_late" not in sys.modules
    importlib.import_module("imported_late")
    assert seen == [42]
    when_imported("imported_late", lambda module: seen.append(module.answer + 1))
    assert seen == [42, 43]
