# Alert rules for certkeeper. Add this file to `rule_files` in prometheus.yml.
# They work for a scraped daemon and for the textfile alike, and scale with each certificate's lifetime.
groups:
  - name: certkeeper
    rules:
      - alert: CertkeeperCertificateUnhealthy
        expr: certkeeper_certificate_severity == 1 unless certkeeper_certificate_at_risk == 1
        # Outlasts a short outage of the CA.
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.certificate }} on {{ $labels.instance }} is not being renewed or delivered"
          command: "certkeeper status {{ $labels.certificate }}"

      - alert: CertkeeperCertificateCritical
        expr: certkeeper_certificate_severity == 2
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.certificate }} on {{ $labels.instance }} is missing, revoked or near its end"
          command: "certkeeper doctor {{ $labels.certificate }}"

      - alert: CertkeeperCertificateAtRisk
        expr: certkeeper_certificate_at_risk == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The next renewal of {{ $labels.certificate }} on {{ $labels.instance }} will fail"
          command: "certkeeper status {{ $labels.certificate }}"

      # The series of a dead daemon go stale, so no other critical rule sees its certificates.
      # It fires in the last quarter of the life, or after two days of silence, which a short retention still covers.
      - alert: CertkeeperCertificateAbandoned
        expr: >
          (
            0 < last_over_time(certkeeper_certificate_in_use_until_timestamp_seconds[100d]) - time()
            < (
              last_over_time(certkeeper_certificate_not_after_timestamp_seconds[100d])
              - last_over_time(certkeeper_certificate_not_before_timestamp_seconds[100d])
            ) / 4
          )
          unless ignoring (certificate) certkeeper_healthy
          or
          (
            last_over_time(certkeeper_certificate_in_use_until_timestamp_seconds[7d]) > time()
            unless ignoring (certificate) last_over_time(certkeeper_healthy[2d])
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "Nothing renews {{ $labels.certificate }} on {{ $labels.instance }}: certkeeper gives no metrics"
          command: systemctl status certkeeper

      # By Prometheus's own clock, so it also fires when the metrics have stopped changing.
      # A twelfth lies past every renewal that certkeeper plans, even that of a rollback.
      - alert: CertkeeperCertificateExpiring
        expr: >
          certkeeper_certificate_in_use_until_timestamp_seconds - time()
          < (certkeeper_certificate_not_after_timestamp_seconds - certkeeper_certificate_not_before_timestamp_seconds) / 12
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.certificate }} on {{ $labels.instance }} is in the last twelfth of its life, or has expired"
          command: "certkeeper status {{ $labels.certificate }}"

      - alert: CertkeeperConfigRejected
        expr: certkeeper_config_valid == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "certkeeper on {{ $labels.instance }} has rejected a config file"
          command: certkeeper check

      - alert: CertkeeperHostError
        expr: certkeeper_errors > 0 and certkeeper_config_valid == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "certkeeper on {{ $labels.instance }} has an error of the whole host, such as a full disk"
          command: certkeeper status

      - alert: CertkeeperWarnings
        expr: certkeeper_warnings > 0
        for: 6h
        labels:
          severity: info
        annotations:
          summary: "certkeeper on {{ $labels.instance }} has a warning, such as a leftover or an alert that it cannot send"
          command: certkeeper status

      # A dead timer, a stopped daemon or a bad main config file leaves the last textfile in place.
      # The limit is the one by which `status` says that nothing looks after the certificates.
      - alert: CertkeeperNotRunning
        expr: >
          time() - certkeeper_last_run_timestamp_seconds > 2 * 86400
          or
          time() - certkeeper_last_run_timestamp_seconds
          > min without (certificate) (
            certkeeper_certificate_not_after_timestamp_seconds - certkeeper_certificate_not_before_timestamp_seconds
          ) / 4
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "certkeeper on {{ $labels.instance }} has stopped running, so its metrics are stale"
          command: certkeeper renew

      # Needs no job name. It ends by itself two days after a host was taken out of service.
      - alert: CertkeeperMetricsMissing
        expr: last_over_time(certkeeper_healthy[2d]) unless certkeeper_healthy
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "certkeeper on {{ $labels.instance }} no longer gives metrics"
          command: systemctl status certkeeper
