# Alert rules for Prometheus. They work at its default of one scrape a minute.
groups:
  - name: livelist
    rules:
      - { alert: LivelistDown, expr: 'up{job="livelist"} == 0', for: 1m }
      - { alert: LivelistCannotWrite, expr: "increase(livelist_store_errors_total[3m]) > 0", for: 3m }
      - { alert: LivelistCutOff, expr: "livelist_stale == 1", for: 1m }
      - { alert: LivelistCannotCompact, expr: "increase(livelist_etcd_compaction_failures_total[5m]) > 2" }
      - { alert: LivelistEtcdFills, expr: "livelist_etcd_bytes > 0.8 * livelist_etcd_quota_bytes", for: 2m }
      - { alert: LivelistMonitorLate, expr: "livelist_monitor_lag_seconds > 1", for: 2m }
      - { alert: LivelistTurnsAway, expr: "increase(livelist_refused_connections_total[5m]) > 0" }
      - { alert: LivelistLosesAdmin, expr: "increase(livelist_xxl_relay_failures_total[3m]) > 0", for: 3m }
      - { alert: LivelistLosesDatabase, expr: "livelist_xxl_database_down == 1", for: 1m }
      - { alert: LivelistAdminBehind, expr: "livelist_xxl_admin_lag_seconds > 40" }
      - { alert: LivelistRefusesResults, expr: "increase(livelist_xxl_pass_through_refusals_total[3m]) > 0", for: 3m }
      # The server forgets an app an hour after it empties, and this remembers it until it is back.
      # When an app is retired, add its name to the pattern.
      - record: livelist:app_listed
        expr: >
          max by (job, group, app) (livelist_app_listed)
          or last_over_time(livelist:app_listed{app!~"a-retired-app|another"}[1d]) == 0
      - { alert: AppHasNoExecutor, expr: "livelist:app_listed == 0", for: 1m }
      - alert: AppHalved
        expr: 0 < livelist_app_listed < 0.5 * max_over_time(livelist_app_listed[15m])
        for: 2m
      - alert: FleetShrank
        expr: livelist_instances < 0.8 * max_over_time(livelist_instances[15m])
