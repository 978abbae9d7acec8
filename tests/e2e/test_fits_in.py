"""Each library goes into a project that has its dependencies already, at the floors and at the newest.

.ci/clients fetches the old runtimes.
"""

import os
import shlex

import pytest

from browser import load_app
from conformance.drivers import CLIENTS
from conftest import ROOT

FLOORS = CLIENTS / "floors"


def prints_a_pick(machine, script, times=1, floors=False):
    """Each program of the script attaches an address, and prints a pick."""
    machine.serve()
    load_app(machine, "company", ["a:1"])
    machine.env = os.environ | machine.env | {"SOURCE": str(ROOT), "CLIENTS": str(CLIENTS)}
    if floors:
        machine.env["PATH"] = f"{FLOORS}/bin:{machine.env['PATH']}"
    shell = machine.spawn(f"bash -euc {shlex.quote(script)}")
    assert shell.child.wait(600) == 0, shell.output()
    assert shell.output().count("picked a:1") == times, shell.output()


PYTHON = """
    {python} -m venv venv
    venv/bin/pip install -q {has}
    venv/bin/pip freeze >before
    venv/bin/pip install -q "$CLIENTS"/python/*.whl
    test -z "$(venv/bin/pip freeze | sort | comm -13 - <(sort before))"
    venv/bin/python -W error -c '
import grpc, livelist, livelist.aio
client = livelist.Client()
client.attach("app", "python:1").wait_registered(30)
print("picked", client.picker("company").pick().address)'
"""


@pytest.mark.parametrize(
    ("python", "has"),
    [
        (f"{FLOORS}/bin/python", "grpcio==1.66.2 protobuf==4.25.3 h2==4.1.0"),
        (f"{CLIENTS}/newest/bin/python", "grpcio protobuf"),
        ("python3", "grpcio==1.76.0 opentelemetry-exporter-otlp==1.39.1"),
    ],
    ids=["floors", "newest", "opentelemetry"],
)
def test_python(machine, python, has):
    prints_a_pick(machine, PYTHON.format(python=python, has=has))


GO_PROGRAM = """package main
import ("context"; "fmt"; "livelist")
func main() {
    ctx := context.Background()
    client, _ := livelist.NewClient(livelist.Config{})
    own, _ := client.Attach(ctx, livelist.Executor{App: "app", Address: "go:1"})
    picker, _ := client.NewPicker(livelist.Query{App: "company"})
    if pick, err := picker.Pick(ctx); err == nil && own.WaitRegistered(ctx) == nil {
        fmt.Println("picked", pick.Address)
    }
}"""


def test_go_at_its_floors(machine):
    """The conformance suite runs on the newest."""
    (machine.dir / "main.txt").write_text(GO_PROGRAM)
    script = """
        export GOTOOLCHAIN=local CGO_ENABLED=0
        unset GOROOT
        go version | grep go1.23
        go mod init old
        echo 'package main; import _ "google.golang.org/grpc"' >has.go
        go get google.golang.org/grpc@v1.66.0 google.golang.org/protobuf@v1.34.2
        go mod tidy
        versions() { grep -oE '(go|google.golang.org/\\S+|golang.org/x/\\S+) v?[0-9]\\S+' go.mod | sort; }
        versions >before
        mv main.txt main.go
        go mod edit -require livelist@v0.0.0 -replace livelist="$SOURCE/clients/go"
        go mod tidy
        versions | diff before -
        go run .
    """
    prints_a_pick(machine, script, floors=True)


NODE_PROGRAM = """
async function main() {
  const client = new Client();
  const own = await client.attach("app", "node:1", { labels: new Map([["zone", "east"]]) });
  await own.registered();
  const picker = client.picker("company");
  process.stdout.write(`picked ${await picker.use((address) => address)}\\n`);
  await Promise.all([picker.close(), own.close(0)]);
}
"""


@pytest.mark.parametrize("floors", [True, False], ids=["floors", "newest"])
def test_node(machine, floors):
    imported = f'import {{ Client }} from "livelist";{NODE_PROGRAM}'
    required = f'const {{ Client }} = require("livelist");{NODE_PROGRAM}'
    (machine.dir / "import.mjs").write_text(f"{imported}main();")
    (machine.dir / "typed.ts").write_text(f"{imported}main();")
    (machine.dir / "require.cjs").write_text(f"{required}main();")
    (machine.dir / "jest.test.js").write_text(f'{required}test("it picks", main, 60000);')
    has = "@grpc/grpc-js@1.11.1 @grpc/proto-loader@0.7.13" if floors else "@grpc/grpc-js"
    script = f"""
        npm init -y >/dev/null
        npm install --silent --save-exact {has} jest@29 esbuild typescript@5.5 @types/node@20.14
        npm install --silent "$CLIENTS"/node/livelist-*.tgz
        test "$(find node_modules -path '*/@grpc/grpc-js' | wc -l)" = 1
        node import.mjs
        node require.cjs
        npx jest --no-watchman jest.test.js
        npx tsc --strict --target es2020 --module commonjs --outDir commonjs typed.ts
        node commonjs/typed.js
        npx tsc --strict --target es2020 --noEmit --module node16 typed.ts
        npx tsc --strict --target es2020 --noEmit --module esnext --moduleResolution bundler typed.ts
        npx esbuild --bundle --platform=node --log-level=error typed.ts --outfile=bundle.cjs
        rm -r node_modules
        node bundle.cjs
    """
    prints_a_pick(machine, script, times=5, floors=floors)


def test_java_in_fat_jars_beside_an_old_grpc(machine):
    script = """
        cp -R "$SOURCE/tests/e2e/fat_jars/." .
        mvn -q -B package
        for kind in jar-with-dependencies shaded boot; do
            "$CLIENTS/java8/bin/java" -jar "target/fat-0-$kind.jar"
            test -z "$(jar tf "target/fat-0-$kind.jar" | grep -E '\\.(so|dll|jnilib)$')"
        done
    """
    prints_a_pick(machine, script, times=3)
