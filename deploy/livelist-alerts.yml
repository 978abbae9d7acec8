# Alert rules for Prometheus. They work at its default of one scrape a minute.
groups:
  - name: livelist
    rules:
      - alert: LivelistDown
        expr: up{job="livelist"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "livelist at {{ $labels.instance }} cannot be scraped" }
      - alert: LivelistCannotWrite
        expr: increase(livelist_store_errors_total[3m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "livelist at {{ $labels.instance }} cannot write to its store" }
      - alert: LivelistCutOff
        expr: livelist_stale == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The replica at {{ $labels.instance }} is cut off from etcd" }
      - alert: LivelistCannotCompact
        expr: increase(livelist_etcd_compaction_failures_total[5m]) > 2
        labels: { severity: warning }
        annotations: { summary: "etcd's history is not being compacted" }
      - alert: LivelistEtcdFills
        expr: livelist_etcd_bytes > 0.8 * livelist_etcd_quota_bytes
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "etcd is near its quota, past which every replica is cut off" }
      - alert: LivelistEtcdQuotaUnknown
        expr: livelist_etcd_quota_unknown == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "etcd's metrics cannot be read, so nothing warns of its quota" }
      - alert: LivelistMonitorLate
        expr: livelist_monitor_lag_seconds > 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "livelist at {{ $labels.instance }} is late in dropping silent executors" }
      - alert: LivelistTurnsAway
        expr: increase(livelist_refused_connections_total[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: "livelist at {{ $labels.instance }} is at its limit of connections" }

  - name: livelist-xxl-job
    rules:
      - alert: LivelistLosesAdmin
        expr: increase(livelist_xxl_relay_failures_total[3m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "xxl-job's admin does not take livelist's calls" }
      - alert: LivelistLosesDatabase
        expr: livelist_xxl_database_down == 1
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "livelist cannot use the database of xxl-job's admin" }
      - alert: LivelistAdminBehind
        expr: livelist_xxl_admin_lag_seconds > 40
        labels: { severity: warning }
        annotations: { summary: "xxl-job's admin may still send jobs to a removed address" }
      - alert: LivelistRefusesResults
        expr: increase(livelist_xxl_pass_through_refusals_total[3m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "Job results do not get through to xxl-job's admin" }
      - alert: JobsOfDeadExecutorFailed
        expr: increase(livelist_xxl_jobs_failed_total[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: "An executor died with xxl-job jobs in hand, which were failed" }
      - alert: AppHasNoGroup
        expr: livelist_xxl_apps_without_group > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "xxl-job's admin has no group for some app, and sends it no jobs" }
      - alert: AppListTooLong
        expr: livelist_xxl_lists_too_long > 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "Some app's list does not fit the database of xxl-job's admin" }

  - name: livelist-apps
    rules:
      # The server forgets an app an hour after it empties, and this remembers it until it is back.
      # For a retired app it records -1, which is not remembered.
      - record: livelist:app_listed
        expr: >
          max by (job, group, app) (livelist_app_listed)
          or -max by (job, group, app) (livelist_app_retired)
          or last_over_time(livelist:app_listed[1d]) == 0
      - alert: AppHasNoExecutor
        expr: livelist:app_listed == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.group }}/{{ $labels.app }} has no executor. If that is meant, run livelist retire" }
      - alert: AppHalved
        expr: 0 < livelist_app_listed < 0.5 * max_over_time(livelist_app_listed[15m])
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.group }}/{{ $labels.app }} has lost over half of its executors" }
      - alert: FleetShrank
        expr: livelist_instances < 0.8 * max_over_time(livelist_instances[15m])
        labels: { severity: warning }
        annotations: { summary: "Over a fifth of all executors have gone" }
      - alert: SilentExecutorsListed
        expr: livelist_instances_spared > 0
        labels: { severity: critical }
        annotations: { summary: "Most of some app is silent, and is still being sent jobs" }
      - alert: ExecutorsKeepFallingSilent
        expr: livelist_instances_suspect > 0
        for: 3m
        labels: { severity: warning }
        annotations: { summary: "Some executor has been a suspect at each of the last scrapes" }
      - alert: AddressEjected
        expr: livelist_addresses_ejected > 0
        for: 3m
        labels: { severity: warning }
        annotations: { summary: "Schedulers cannot use a listed address. livelist instances shows which" }
