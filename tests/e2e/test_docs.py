"""Types each page's `console` blocks into one shell, and expects the output that they show.

Only the ports are changed, to free ones. Numbers, times and spacing may differ.
"""

import configparser
import re
import socket
import subprocess
from collections import defaultdict

import pytest

from conftest import ROOT, eventually, free_port

PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A command goes on after a backslash or a pipe, and to the end of a here-document.
STEP = re.compile(
    r"^\$ ([^\n]*<<EOF\n.*?\nEOF|(?:[^\n]*[\\|]\n)*[^\n]*)\n(.*?)(?=^\$ |\Z)",
    re.DOTALL | re.MULTILINE,
)
PORT = re.compile(r"(?<=[: ])(?:500\d\d|[123]?23[78]\d)\b")


def shape(text):
    return re.sub(r"\s+", "", re.sub(r"[0-9a-f]{16}|\d+", "0", text))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_every_command_runs_as_written(page, machine):
    ports = defaultdict(lambda: str(free_port()))
    ports["50051"], ports["50080"] = (
        machine.env[name].split(":")[1] for name in ["LIVELIST_LISTEN", "LIVELIST_HTTP_LISTEN"]
    )
    steps = STEP.findall("".join(BLOCK.findall(page.read_text())))
    servers = [command for command, _ in steps if "livelist serve" in command]
    if all("--listen" in command and ":50051" not in command for command in servers):
        machine.serve()
    shell = machine.spawn("bash -o pipefail", stdin=subprocess.PIPE, text=True, bufsize=1)

    def run(command, shown):
        start = len(shell.output())

        def said():
            return shell.output()[start:]

        def explain():
            return f"$ {command}\n{said()}"

        typed = PORT.sub(lambda port: ports[port[0]], command)
        print(f"{{ {typed}\n}} </dev/null; echo status=$?", file=shell.child.stdin)
        status = eventually(lambda: re.search(r"status=(\d+)\n", said()), explain)[1]
        assert (status != "0") == shown.startswith("error:"), explain()
        eventually(
            lambda: all(shape(line) in shape(said()) for line in shown.splitlines()), explain
        )

    for command, shown in steps:
        run(command, shown)


def test_every_flag_of_serve_is_documented(machine):
    flags = set(re.findall(r"^ +(--[a-z-]+)", machine.run("livelist serve --help"), re.MULTILINE))
    assert flags and flags <= set(
        re.findall(r"--[a-z-]+", (ROOT / "docs/configuration.md").read_text())
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("clients/*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            assert not anchor or anchor in anchors(target), f"{page}: {path}#{anchor}"


def test_every_named_test_exists():
    tests = "".join(
        path.read_text() for folder in ["src", "tests"] for path in (ROOT / folder).rglob("*.rs")
    )
    for page in PAGES:
        for name in re.findall(r"`((?:[a-z0-9]+_){4,}[a-z0-9]+)`", page.read_text()):
            metric_or_setting = name.startswith(("livelist_", "max_")) or name.endswith("_total")
            assert metric_or_setting or f"fn {name}(" in tests, f"{page.name}: {name}"


def test_the_systemd_unit_keeps_trying_until_its_port_is_free(machine):
    unit = re.search(
        r"```ini\n(.*?)```", (ROOT / "docs/guides/production.md").read_text(), re.DOTALL
    )[1]
    settings = configparser.ConfigParser(interpolation=None)
    settings.read_string(unit)
    # By default systemd gives up after five starts, which take half a second.
    assert settings["Unit"]["StartLimitIntervalSec"] == "0"
    assert settings["Service"]["Restart"] == "always"
    host, port = machine.env["LIVELIST_LISTEN"].split(":")
    with socket.create_server((host, int(port))):
        assert machine.spawn("livelist serve").child.wait(30) == 1
    machine.serve()


@pytest.mark.parametrize("name", ["README", "docs/guides/xxl-job"])
def test_a_chinese_page_has_the_commands_of_its_english_one(name):
    def commands(page):
        return re.findall(r"```(?:sh|properties|sql|xml)\n.*?```", page.read_text(), re.DOTALL)

    english = commands(ROOT / f"{name}.md")
    assert english and commands(ROOT / f"{name}.zh-CN.md") == english


def test_the_api_page_names_every_metric(machine):
    machine.serve()
    metrics = machine.run(f"curl -s {machine.http}/metrics")
    names = re.findall(r"^# HELP livelist_(?:xxl_)?(\w+)", metrics, re.MULTILINE)
    page = (ROOT / "docs/api.md").read_text()
    assert names and [name for name in names if not re.search(f"`{name}(_total)?`", page)] == []


def test_the_api_page_names_every_service():
    protos = "".join(path.read_text() for path in ROOT.glob("proto/livelist/v1/*.proto"))
    page = (ROOT / "docs/api.md").read_text()
    services = set(re.findall(r"^service (\w+)", protos, re.MULTILINE))
    assert services == set(re.findall(r"^livelist\.v1\.(\w+)$", page, re.MULTILINE))
    assert services == set(re.findall(r"\[`(\w+)`\]\(\.\./proto", page))
