"""Runs each quick start of docs/libraries.md in an empty folder, and the installs from a git URL."""

import os
import re
import shlex

import pytest

from conftest import BUILT, ROOT, eventually

PAGE = (ROOT / "docs/libraries.md").read_text()
SCRIPTS = dict(re.findall(r"^### (\w+)\n[^`]*(?:`[^`]+`[^`]*)*?```sh\n(.*?)```", PAGE, re.M | re.S))
FROM_GIT = dict(re.findall(r"^\| (\w+) \| `([^`]*git[^`]*)`", PAGE, re.MULTILINE))


def ends_with_a_job(machine, script):
    """SOURCE is a new repository of the files that git knows, so nothing built here is in it."""
    source = machine.dir / "source.git"
    machine.serve()
    machine.env = os.environ | machine.env | {"SOURCE": str(source)}
    machine.env["CARGO_TARGET_DIR"] = str(BUILT.parent / "quick-start")
    machine.env["CARGO_PROFILE_DEV_DEBUG"] = "false"
    prepare = f"""
        git init -q -b main "$SOURCE"
        (cd {ROOT} && git ls-files -z | xargs -0 cp --parents -t "$SOURCE")
        git -C "$SOURCE" add .
        git -C "$SOURCE" -c user.name=ci -c user.email=ci@example.com commit -qm livelist
        mkdir empty && cd empty
    """
    shell = machine.spawn(f"bash -ec {shlex.quote(prepare + script)}")

    def is_done():
        assert shell.child.poll() is None, shell.output()
        return re.search(r"job \d+ at 127\.0\.0\.1:\d+: done", shell.output())

    eventually(is_done, shell.output, seconds=900)
    shell.prints("ran ")


@pytest.mark.parametrize("language", ["Python", "Go", "Java", "Node", "Rust"])
def test_the_quick_start_sends_a_job(machine, language):
    ends_with_a_job(machine, SCRIPTS[language])


@pytest.mark.parametrize("language", ["Python", "Go", "Rust"])
def test_it_does_so_from_a_git_url(machine, language):
    install = FROM_GIT[language].replace("URL", "file://$SOURCE")
    # Go takes no file URL, so git is told where this host is.
    machine.env |= {
        "GOPRIVATE": "git.test",
        "GIT_ALLOW_PROTOCOL": "https:file",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.file://{machine.dir}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://git.test/",
    }
    first, _, *rest = SCRIPTS[language].splitlines()
    install = install.replace("HOST/PATH", "git.test/source")
    ends_with_a_job(machine, "\n".join([first, install, *rest]))
