"""Installs what deploy/package has built, each in an empty folder. .ci/installs names that folder as DIST."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from conftest import ROOT, eventually

DIST = Path(os.environ["DIST"])
EXAMPLES = ROOT / "examples"

# The project names only the starter, whose pom must lead Maven to the client and the parent.
JAVA = f"""
    for pom in {DIST}/*.pom; do
        file=${{pom%.pom}}.jar
        [ -f "$file" ] || file=$pom
        mvn -q -B install:install-file -Dfile="$file" -DpomFile="$pom"
    done
    cp {EXAMPLES}/java/* .
    sed -i 's/livelist-client/livelist-spring-boot-starter/' pom.xml
    mvn -q -B dependency:copy-dependencies -DoutputDirectory=lib
    cmp lib/livelist-client-*.jar {DIST}/livelist-client-*.jar
    cmp lib/livelist-spring-boot-starter-*.jar {DIST}/livelist-spring-boot-starter-*.jar
    javac -cp 'lib/*' *.java
    java -cp '.:lib/*' JobExecutor & java -cp '.:lib/*' JobScheduler
"""
PYTHON = f"""
    python3 -m venv venv && . venv/bin/activate
    pip install {DIST}/*.whl
    cp {EXAMPLES}/python/*.py .
    python executor.py & python scheduler.py
"""
NODE = f"""
    npm init -y && npm install {DIST}/*.tgz
    cp {EXAMPLES}/node/*.mjs .
    node executor.mjs & node scheduler.mjs
"""


def test_the_checksums_cover_every_file(machine):
    checked = machine.run(f"env -C {DIST} sha256sum --check SHA256SUMS")
    others = {file.name for file in DIST.iterdir()} - {"SHA256SUMS"}
    assert set(re.findall(r"(\S+): OK", checked)) == others


@pytest.mark.parametrize("script", [PYTHON, NODE, JAVA], ids=["wheel", "npm", "jars"])
def test_a_library_sends_a_job(machine, script):
    machine.serve()
    machine.env = os.environ | machine.env
    shell = machine.spawn(f"bash -ec {shlex.quote(script)}")

    def is_done():
        assert shell.child.poll() is None, shell.output()
        return re.search(r"job \d+ at 127\.0\.0\.1:\d+: done", shell.output())

    eventually(is_done, shell.output, seconds=600)


def test_the_binary_runs_in_an_image_with_no_libraries_or_certificates(machine):
    image = machine.dir / "image"
    (image / "etc").mkdir(parents=True)
    (image / "etc/hosts").write_text("127.0.0.1 registry\n")
    # Were this heeded, /etc/hosts would not be read.
    (image / "etc/nsswitch.conf").write_text("hosts: myhostname\n")
    [binary] = DIST.glob("livelist-*-linux-*")
    shutil.copy(binary, image / "livelist")
    livelist = f"{shutil.which('chroot')} {image} /livelist"
    machine.env["LIVELIST_SERVER"] = machine.env["LIVELIST_SERVER"].replace("127.0.0.1", "registry")

    machine.spawn(f"{livelist} serve --xxl-admin http://registry:1/").prints("listening")
    machine.spawn(f"{livelist} register billing 10.0.0.7:9999").prints("registered")
    assert "10.0.0.7:9999" in machine.run(f"{livelist} list billing")
