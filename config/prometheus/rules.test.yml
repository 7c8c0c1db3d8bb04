# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 5m

tests:
  - name: a healthy host fires nothing
    interval: 5m
    input_series:
      - { series: 'certkeeper_healthy{instance="a"}', values: 1x100 }
      - { series: 'certkeeper_config_valid{instance="a"}', values: 1x100 }
      - { series: 'certkeeper_errors{instance="a"}', values: 0x100 }
      - { series: 'certkeeper_warnings{instance="a"}', values: 0x100 }
      - { series: 'certkeeper_last_run_timestamp_seconds{instance="a"}', values: 0+300x100 }
      - { series: 'certkeeper_certificate_severity{instance="a",certificate="web"}', values: 0x100 }
      - { series: 'certkeeper_certificate_not_before_timestamp_seconds{instance="a",certificate="web"}', values: 0x100 }
      - { series: 'certkeeper_certificate_not_after_timestamp_seconds{instance="a",certificate="web"}', values: 86400x100 }
      - { series: 'certkeeper_certificate_in_use_until_timestamp_seconds{instance="a",certificate="web"}', values: 86400x100 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 8h, exp_samples: [] }

  - name: a blip passes, and a lasting failure warns and then turns critical
    interval: 5m
    input_series:
      - { series: 'certkeeper_certificate_severity{instance="a",certificate="web"}', values: 1x5 0x5 1x23 2x5 0x5 }
    alert_rule_test:
      - { alertname: CertkeeperCertificateUnhealthy, eval_time: 25m, exp_alerts: [] }
      - alertname: CertkeeperCertificateUnhealthy
        eval_time: 2h
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, certificate: web }
            exp_annotations: { summary: web on a is not being renewed or delivered, command: certkeeper status web }
      - alertname: CertkeeperCertificateCritical
        eval_time: 3h10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, certificate: web }
            exp_annotations: { summary: "web on a is missing, revoked or near its end", command: certkeeper doctor web }
      - { alertname: CertkeeperCertificateCritical, eval_time: 3h40m, exp_alerts: [] }

  - name: a textfile that still says healthy is seen through
    interval: 5m
    input_series:
      - { series: 'certkeeper_last_run_timestamp_seconds{instance="a"}', values: 0x600 }
      - { series: 'certkeeper_last_run_timestamp_seconds{instance="never-issued"}', values: 0x600 }
      - { series: 'certkeeper_certificate_not_before_timestamp_seconds{instance="a",certificate="web"}', values: 0x600 }
      - { series: 'certkeeper_certificate_not_after_timestamp_seconds{instance="a",certificate="web"}', values: 86400x600 }
      - { series: 'certkeeper_certificate_in_use_until_timestamp_seconds{instance="a",certificate="web"}', values: 86400x600 }
    alert_rule_test:
      - { alertname: CertkeeperNotRunning, eval_time: 6h, exp_alerts: [] }
      - alertname: CertkeeperNotRunning
        eval_time: 7h
        exp_alerts:
          - &stale
            exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "certkeeper on a has stopped running, so its metrics are stale", command: certkeeper renew }
      - alertname: CertkeeperNotRunning
        eval_time: 49h
        exp_alerts:
          - *stale
          - exp_labels: { severity: critical, instance: never-issued }
            exp_annotations:
              summary: certkeeper on never-issued has stopped running, so its metrics are stale
              command: certkeeper renew
      - { alertname: CertkeeperCertificateExpiring, eval_time: 22h, exp_alerts: [] }
      - alertname: CertkeeperCertificateExpiring
        eval_time: 23h
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, certificate: web }
            exp_annotations:
              summary: web on a is in the last twelfth of its life, or has expired
              command: certkeeper status web

  - name: each trouble of the host has one alert
    interval: 5m
    input_series:
      - { series: 'certkeeper_config_valid{instance="a"}', values: 0x100 }
      - { series: 'certkeeper_errors{instance="a"}', values: 1x100 }
      - { series: 'certkeeper_config_valid{instance="b"}', values: 1x100 }
      - { series: 'certkeeper_errors{instance="b"}', values: 1x100 }
      - { series: 'certkeeper_warnings{instance="c"}', values: 1x100 }
      - { series: 'certkeeper_healthy{instance="d"}', values: 1x5 stale }
    alert_rule_test:
      - alertname: CertkeeperConfigRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: certkeeper on a has rejected a config file, command: certkeeper check }
      - alertname: CertkeeperHostError
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations:
              summary: certkeeper on b has an error of the whole host, such as a full disk
              command: certkeeper status
      - alertname: CertkeeperWarnings
        eval_time: 7h
        exp_alerts:
          - exp_labels: { severity: info, instance: c }
            exp_annotations:
              summary: certkeeper on c has a warning, such as a leftover or an alert that it cannot send
              command: certkeeper status
      - { alertname: CertkeeperMetricsMissing, eval_time: 35m, exp_alerts: [] }
      - alertname: CertkeeperMetricsMissing
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, instance: d }
            exp_annotations: { summary: certkeeper on d no longer gives metrics, command: systemctl status certkeeper }

  - name: a certificate at risk has a rule of its own
    interval: 5m
    input_series:
      - { series: 'certkeeper_certificate_severity{instance="a",certificate="web"}', values: 1x30 }
      - { series: 'certkeeper_certificate_at_risk{instance="a",certificate="web"}', values: 1x30 }
    alert_rule_test:
      - { alertname: CertkeeperCertificateUnhealthy, eval_time: 2h, exp_alerts: [] }
      - alertname: CertkeeperCertificateAtRisk
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, certificate: web }
            exp_annotations: { summary: The next renewal of web on a will fail, command: certkeeper status web }

  - name: a dead daemon turns critical before its certificate ends, and a retired certificate does not
    interval: 5m
    input_series:
      - { series: 'certkeeper_healthy{instance="dead"}', values: 1x5 stale }
      - { series: 'certkeeper_certificate_not_before_timestamp_seconds{instance="dead",certificate="web"}', values: 0x5 stale }
      - { series: 'certkeeper_certificate_not_after_timestamp_seconds{instance="dead",certificate="web"}', values: 86400x5 stale }
      - { series: 'certkeeper_certificate_in_use_until_timestamp_seconds{instance="dead",certificate="web"}', values: 86400x5 stale }
      - { series: 'certkeeper_healthy{instance="b"}', values: 1x300 }
      - { series: 'certkeeper_certificate_not_before_timestamp_seconds{instance="b",certificate="old"}', values: 0x5 stale }
      - { series: 'certkeeper_certificate_not_after_timestamp_seconds{instance="b",certificate="old"}', values: 86400x5 stale }
      - { series: 'certkeeper_certificate_in_use_until_timestamp_seconds{instance="b",certificate="old"}', values: 86400x5 stale }
    alert_rule_test:
      - { alertname: CertkeeperCertificateAbandoned, eval_time: 12h, exp_alerts: [] }
      - alertname: CertkeeperCertificateAbandoned
        eval_time: 19h
        exp_alerts:
          - exp_labels: { severity: critical, instance: dead, certificate: web }
            exp_annotations:
              summary: "Nothing renews web on dead: certkeeper gives no metrics"
              command: systemctl status certkeeper
