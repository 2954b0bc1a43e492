import os

import pytest

from runtime.files import remove_partials, write_atomically


def test_a_new_file_gets_its_mode_and_an_old_one_keeps_its_own(tmp_path):
    write_atomically(path := tmp_path / "new" / "a", b"1", mode=0o600)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o440)
    os.utime(path, (1e9, 1e9))
    write_atomically(path, b"")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"", 0o440)
    assert path.stat().st_mtime > 1e9


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_rights_stay_with_their_owner_and_group(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    write_atomically(path := tmp_path / "a", b"1", mode=0o640)
    os.chown(path, 1234, 5678)
    write_atomically(path, b"2")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
    monkeypatch.setattr(os, "chown", refuse)
    write_atomically(path, b"3")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_link_to_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        write_atomically(tmp_path / "link", b"1")
    assert (tmp_path / "pipe").is_fifo()


def test_a_write_survives_another_runs_tidying(tmp_path, monkeypatch):
    sweeps = [tmp_path]
    monkeypatch.setattr(os, "fsync", lambda _: sweeps and remove_partials(sweeps.pop()))
    write_atomically(tmp_path / "a", b"whole")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"whole")]
    assert not sweeps
