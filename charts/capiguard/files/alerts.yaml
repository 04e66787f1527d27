# Code generated from config/monitoring by make generate. DO NOT EDIT.
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels:
    app.kubernetes.io/name: capiguard
  name: capiguard
  namespace: capiguard-system
spec:
  groups:
  - name: capiguard.server
    rules:
    - alert: CapiguardWebhookSkipped
      annotations:
        description: The API server got no answer and let writes through. Run kubectl
          capiguard doctor.
        summary: The webhook {{ $labels.name }} is being skipped.
      expr: |
        sum by (name) (
          increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]capiguard[.]io"}[10m]) > 0
          or (
            apiserver_admission_webhook_fail_open_count{name=~".+[.]capiguard[.]io"}
            unless apiserver_admission_webhook_fail_open_count offset 10m
            and on (job, instance) (up offset 10m == 1)
          )
        )
      labels:
        severity: warning
    - alert: CapiguardSkipsNotWatched
      annotations:
        description: CapiguardWebhookSkipped cannot fire. Scrape the API server, and
          keep apiserver_admission_webhook_*.
        summary: Prometheus has no admission metrics from the API server.
      expr: absent(apiserver_admission_webhook_request_total)
      for: 1h
      labels:
        severity: info
    - alert: CapiguardDown
      annotations:
        description: If none runs, writes go unchecked and its conditions are frozen.
          See the pods in capiguard-system.
        summary: No replica of capiguard can be scraped.
      expr: absent(capiguard_build_info)
      for: 5m
      labels:
        severity: warning
    - alert: CapiguardNoLeader
      annotations:
        description: Its conditions are frozen. See the Lease capiguard in capiguard-system,
          and the pods' logs.
        summary: No replica of capiguard is the leader.
      expr: max(leader_election_master_status{name="capiguard"}) == 0
      for: 5m
      labels:
        severity: warning
    - alert: CapiguardHandlerFailing
      annotations:
        description: Search capiguard's log for "Allowed a write without a check".
        summary: The handler {{ $labels.webhook }} hit an error and allowed a write.
      expr: sum by (webhook) (increase(capiguard_admission_answers_total{answer="failed"}[15m]))
        > 0
      labels:
        severity: warning
    - alert: CapiguardProbesFailing
      annotations:
        description: Each writer got a warning with the details. For NoRights, kubectl
          capiguard doctor gives the rule to grant.
        summary: Writes were allowed with a clone unchecked ({{ $labels.cause }}).
      expr: |
        sum by (cause) (
          increase(capiguard_verdicts_total{origin="admission", verdict="Unchecked", cause=~"NoRights|Timeout|WebhookDown|Failed"}[15m])
        ) > 0
      labels:
        severity: warning
    - alert: CapiguardConditionWritesFailing
      annotations:
        description: The condition may be out of date. Check that Cluster API's conversion
          webhook answers.
        summary: capiguard cannot write {{ $labels.condition }}.
      expr: sum by (condition) (increase(capiguard_condition_write_errors_total[5m]))
        > 0
      for: 15m
      labels:
        severity: warning
    - alert: CapiguardCertificateExpiring
      annotations:
        description: Once it expires, every webhook is skipped. Describe the Certificate
          capiguard in capiguard-system.
        summary: capiguard's serving certificate has less than 14 days left.
      expr: min(capiguard_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
      for: 15m
      labels:
        severity: warning
  - name: capiguard.fleet
    rules:
    - alert: CapiguardMachinesNotAdmissible
      annotations:
        description: Run kubectl capiguard check --all-namespaces.
        summary: '{{ $value }} {{ $labels.kind }} could not create a machine ({{ $labels.reason
          }}).'
      expr: max by (kind, reason) (capiguard_conditions{condition="MachinesAdmissible",
        status="False", kind!="Cluster"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: CapiguardMachinesUnchecked
      annotations:
        description: The message of the condition MachinesAdmissible says why.
        summary: '{{ $value }} {{ $labels.kind }} cannot be checked.'
      expr: max by (kind) (capiguard_conditions{condition="MachinesAdmissible", status="Unknown",
        kind!="Cluster"}) > 0
      for: 1h
      labels:
        severity: info
    - alert: CapiguardSpecNotConsistent
      annotations:
        description: Run kubectl capiguard check --all-namespaces --problems-only.
        summary: '{{ $value }} Cluster has objects that do not fit together ({{ $labels.reason
          }}).'
      expr: |
        max by (reason) (capiguard_conditions{condition="SpecConsistent", status="False"}) > 0
      for: 15m
      labels:
        severity: warning
    - alert: CapiguardControlPlaneNotConverged
      annotations:
        description: Run kubectl capiguard status --all-namespaces.
        summary: '{{ $value }} KubeadmControlPlane cannot be shown to have converged
          ({{ $labels.reason }}).'
      expr: |
        max by (reason) (
          capiguard_conditions{condition="ControlPlaneConverged", kind!="Cluster", reason=~"Blocked|Degraded|ControllerDown|ClusterUnreachable|StatusStale"}
        ) > 0
      for: 15m
      labels:
        severity: warning
