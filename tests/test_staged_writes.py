import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from nuwa_lip_diffusers.files import is_occupied, staged


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_model(draft):
    (draft / "part").mkdir(parents=True)
    save_file({"weight": np.ones(2)}, draft / "part" / "weights.safetensors")
    (draft / "index.json").write_text("{}")


def kill_while_writing(destination):
    code = (
        "import os, sys; from nuwa_lip_diffusers.files import staged\n"
        "with staged(sys.argv[1]) as draft: draft.write_text('half'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, destination]).returncode == -signal.SIGKILL


@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_new_files_follow_the_umask(tmp_path, umask, expected):
    before = os.umask(umask)
    try:
        with staged(tmp_path / "model") as draft:
            write_model(draft)
        with staged(tmp_path / "one.safetensors") as draft:
            save_file({"weight": np.ones(2)}, draft)
    finally:
        os.umask(before)
    assert mode(tmp_path / "model/part/weights.safetensors") == mode(tmp_path / "one.safetensors") == expected
    assert mode(tmp_path / "model") == 0o777 & ~umask


@pytest.mark.parametrize("kept", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_the_links_to_it(tmp_path, kept):
    (tmp_path / "file").touch()
    (tmp_path / "file").chmod(kept)
    (tmp_path / "link").symlink_to("file")
    with staged(tmp_path / "link") as draft:
        draft.write_text("new")
    assert (mode(tmp_path / "file"), (tmp_path / "file").read_text()) == (kept, "new")
    assert (tmp_path / "link").is_symlink()


def test_a_write_protected_file_stays(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, how: False)  # root may write anything
    with pytest.raises(PermissionError, match="write-protected"), staged(tmp_path / "file") as draft:
        draft.write_text("new")
    assert (tmp_path / "file").read_text() == "old"


def test_an_empty_folder_is_filled_from_within_as_a_mount_point_needs(tmp_path):
    volume = tmp_path / "volume"
    (volume / "lost+found").mkdir(parents=True)
    inode = volume.stat().st_ino
    with staged(volume) as draft:
        assert draft.is_relative_to(volume)
        write_model(draft)
    assert volume.stat().st_ino == inode and names(volume) == ["index.json", "lost+found", "part"]
    with pytest.raises(FileExistsError, match="not empty"), staged(volume) as draft:
        write_model(draft)


def test_a_folder_that_cannot_be_filled_is_left_empty(tmp_path, monkeypatch):
    def rename(path, target, rename=Path.rename):
        if path.name == "index.json":
            raise OSError("disk trouble")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(OSError, match="disk trouble"), staged(tmp_path) as draft:
        write_model(draft)
    assert names(tmp_path) == []


def test_a_killed_writers_draft_goes_and_a_living_ones_stays(tmp_path):
    kill_while_writing(tmp_path / "killed")
    assert len(names(tmp_path)) == 1 and not is_occupied(tmp_path)
    (tmp_path / ".partial-notes").mkdir()
    with staged(tmp_path / "slow") as slow:
        slow.write_text("slow")
        with staged(tmp_path / "quick") as quick:
            quick.write_text("quick")
    assert names(tmp_path) == [".partial-notes", "quick", "slow"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with staged(tmp_path / "pipe") as draft:
        draft.write_text("through")
    assert os.read(reader, 16) == b"through"
    os.close(reader)
