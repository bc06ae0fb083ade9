import subprocess

from tonnage_cli.stack.launcher import write_launcher


def test_a_launcher_on_path_runs_the_real_program_with_arguments_intact(tmp_path):
    ours, theirs = tmp_path / "it's $(here)", tmp_path / "real"
    ours.mkdir()
    theirs.mkdir()
    write_launcher(ours / "helm")
    (theirs / "helm").write_text('#!/bin/sh\nprintf "<%s>" "$@"\n')
    (theirs / "helm").chmod(0o755)
    done = subprocess.run(
        [ours / "helm", "a b", "$HOME"], env={"PATH": f"{ours}:{theirs}"}, capture_output=True, timeout=60
    )
    assert done.stdout == b"<a b><$HOME>"
