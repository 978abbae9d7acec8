"""The nginx recipe of docs/guides/schedulers.md, from a new machine on."""

import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from conformance.fleet import HttpExecutor
from conftest import ROOT, eventually, free_port

NGINX = """
daemon off; worker_processes 2; pid nginx.pid; error_log stderr notice; events {}
http {
    access_log off;
    upstream app { include upstream.conf; }
    server { listen 127.0.0.1:PORT; location / { proxy_pass http://app; proxy_next_upstream off; } }
}"""


def test_a_list_applies_at_once_and_is_confirmed_when_the_old_workers_are_done(machine):
    def post():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/job", b"") as reply:
            return reply.status

    def reloads_after(change):
        before = nginx.output().count("gracefully shutting down")
        change()
        eventually(lambda: nginx.output().count("gracefully shutting down") == before + 2)

    def start_another():
        others.append(HttpExecutor(machine, "200", "attach"))

    machine.serve()
    slow = HttpExecutor(machine, "25.0", "attach")
    others = []
    script = f"{sys.executable} {ROOT}/examples/nginx/upstream.py upstream.conf nginx.pid"
    machine.run("livelist list app --wait")
    watch = machine.spawn(f"livelist watch app --details --exec '{script}'")
    watch.prints("nginx is not running yet")
    port = free_port()
    (machine.dir / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    nginx = machine.spawn(f"nginx -p {machine.dir} -c nginx.conf")
    nginx.prints("start worker process")

    with ThreadPoolExecutor() as pool:
        long_request = pool.submit(post)
        eventually(slow.jobs_in_hand)
        slow.behave("200")
        reloads_after(start_another)
        reloads_after(others[0].process.end)
        assert [post() for _ in range(10)] == [200] * 10
        assert not long_request.done()
        machine.run(f"livelist drain app {slow.address} --wait")
        assert slow.jobs_in_hand() == 0
        assert long_request.result() == 200
    assert "Traceback" not in watch.output()
