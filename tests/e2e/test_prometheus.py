"""A real Prometheus, set up as docs/guides/production.md says."""

import json
import re
import urllib.error
import urllib.request

import yaml

from conftest import ROOT, eventually, free_port

RULES = ROOT / "deploy/livelist-alerts.yml"


def test_it_scrapes_the_metrics_and_discovers_the_instances(machine):
    [config] = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/guides/production.md").read_text(), re.DOTALL
    )
    rules = RULES.read_text()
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
    machine.run("livelist retire an-old-app")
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


def fired(alert, **labels):
    """Every rule must have a severity and a summary."""
    rules = (
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    )
    [rule] = (rule for rule in rules if rule.get("alert") == alert)
    assert rule["labels"]["severity"] in ["warning", "critical"]
    summary = re.sub(
        r"{{ \$labels\.(\w+) }}",
        lambda name: labels.get(name[1], ""),
        rule["annotations"]["summary"],
    )
    return {
        "exp_labels": {"job": "livelist", **labels, **rule["labels"]},
        "exp_annotations": {"summary": summary},
    }


def check_rules(machine, tests):
    # Evaluations fall between the scrapes, as they do in a running Prometheus.
    plan = {"rule_files": [str(RULES)], "evaluation_interval": "47s", "tests": tests}
    (machine.dir / "tests.json").write_text(json.dumps(plan))
    assert "SUCCESS" in machine.run("promtool test rules tests.json")


def test_each_alert_fires_at_the_default_scrape_interval(machine):
    counting, raised = "0x9 1+1x9", "0x9 2x9"
    faults = {
        "LivelistDown": ("up", "1x9 0x9"),
        "LivelistCannotWrite": ("livelist_store_errors_total", counting),
        "LivelistCannotCompact": ("livelist_etcd_compaction_failures_total", counting),
        "LivelistCutOff": ("livelist_stale", "0x9 1x9"),
        "LivelistEtcdFills": ("livelist_etcd_bytes", "50x9 90x9"),
        "LivelistMonitorLate": ("livelist_monitor_lag_seconds", raised),
        "LivelistTurnsAway": ("livelist_refused_connections_total", counting),
        "LivelistLosesAdmin": ("livelist_xxl_relay_failures_total", counting),
        "LivelistLosesDatabase": ("livelist_xxl_database_down", "0x9 1x9"),
        "LivelistAdminBehind": ("livelist_xxl_admin_lag_seconds", "35x9 50x9"),
        "LivelistRefusesResults": ("livelist_xxl_pass_through_refusals_total", counting),
        "AppHasNoExecutor": ("livelist_app_listed", "3x9 0x9"),
        "SilentExecutorsListed": ("livelist_instances_spared", "0x9 2x9"),
        "AppHalved": ("livelist_app_listed", "10x9 4x9"),
        "LivelistEtcdQuotaUnknown": ("livelist_etcd_quota_unknown", "0x9 1x9"),
        "JobsOfDeadExecutorFailed": ("livelist_xxl_jobs_failed_total", counting),
        "AppHasNoGroup": ("livelist_xxl_apps_without_group", raised),
        "AppListTooLong": ("livelist_xxl_lists_too_long", raised),
        "ExecutorsKeepFallingSilent": ("livelist_instances_suspect", raised),
        "AddressEjected": ("livelist_addresses_ejected", raised),
        "FleetShrank": ("livelist_instances", "100x9 50x9"),
    }
    assert set(faults) == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f'{metric}{{job="livelist"}}', "values": values},
                {"series": 'livelist_etcd_quota_bytes{job="livelist"}', "values": "100x19"},
            ],
            "alert_rule_test": [
                {"alertname": alert, "eval_time": "9m", "exp_alerts": []},
                {"alertname": alert, "eval_time": "16m", "exp_alerts": [fired(alert)]},
            ],
        }
        for alert, (metric, values) in faults.items()
    ]
    check_rules(machine, tests)


def test_an_emptied_app_alerts_until_it_is_back_though_its_series_ends(machine):
    series = [
        {"series": f'livelist_app_listed{{job="livelist",app="{app}"}}', "values": values}
        for app, values in [
            ("billing", "3x9 0x59 stale _x2999 2x20"),
            ("retired-soon", "3x9 0x19 stale"),
            ("retired-late", "3x9 0x59 stale"),
            ("not-scraped", "3x9 stale"),
        ]
    ]
    # These are retired after 20 minutes, and after 90, when the server has forgotten the app.
    for app, values in [("retired-soon", "_x29 1x59 stale"), ("retired-late", "_x99 1x59 stale")]:
        series.append(
            {"series": f'livelist_app_retired{{job="livelist",app="{app}"}}', "values": values}
        )
    billing = [fired("AppHasNoExecutor", app="billing")]
    checks = [
        {"alertname": "AppHasNoExecutor", "eval_time": time, "exp_alerts": alerts}
        for time, alerts in [("2h", billing), ("3h", billing), ("50h", billing), ("3080m", [])]
    ]
    check_rules(machine, [{"interval": "1m", "input_series": series, "alert_rule_test": checks}])
