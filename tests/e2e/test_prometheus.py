"""A real Prometheus, set up as docs/operating.md says."""

import json
import re
import urllib.error
import urllib.request

from conftest import ROOT, eventually, free_port


def test_it_scrapes_the_metrics_and_discovers_the_instances(machine):
    config, rules = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL
    )
    (machine.dir / "prometheus.yml").write_text(
        config.replace("127.0.0.1:50080", machine.http) + "global: {scrape_interval: 1s}"
    )
    (machine.dir / "livelist-alerts.yml").write_text(rules)
    (machine.dir / "livelist-token").write_text("secret")
    machine.env["LIVELIST_TOKEN"] = "secret"
    machine.serve()
    # Prometheus scrapes what it discovers, so the instance is one of this test's own servers.
    address = f"127.0.0.1:{free_port()}"
    machine.spawn(f"livelist register billing http://{address}/ --label zone=east").prints(
        "registered"
    )
    prometheus = machine.spawn(
        f"prometheus --config.file prometheus.yml --storage.tsdb.path tsdb "
        f"--web.listen-address {address}"
    )

    def query(expression):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{address}/api/v1/query?query={expression}"
            ) as reply:
                return json.load(reply)["data"]["result"]
        except urllib.error.URLError:
            return []

    assert eventually(lambda: query("livelist_instances"), prometheus.output)[0]["value"][1] == "1"
    found = eventually(lambda: query('up{job="executors"}'), prometheus.output)[0]["metric"]
    assert (found["instance"], found["app"], found["zone"]) == (address, "billing", "east")
    for metric in set(re.findall(r"livelist_[a-z_]+", rules)):
        assert query(metric), metric
