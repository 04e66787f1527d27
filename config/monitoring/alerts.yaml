apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: capiguard
spec:
  groups:
    - name: capiguard.server
      rules:
        # The API server creates this counter at its first skip, which increase() cannot see. The second half
        # finds a series that is new on a target that is not.
        - alert: CapiguardWebhookSkipped
          expr: |
            sum by (name) (
              increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]capiguard[.]io"}[10m]) > 0
              or (
                apiserver_admission_webhook_fail_open_count{name=~".+[.]capiguard[.]io"}
                unless apiserver_admission_webhook_fail_open_count offset 10m
                and on (job, instance) (up offset 10m == 1)
              )
            )
          labels: {severity: warning}
          annotations:
            summary: The webhook {{ $labels.name }} is being skipped.
            description: The API server got no answer and let writes through. Run kubectl capiguard doctor.
        # Cluster API has webhooks too, so an API server that is scraped has this counter.
        - alert: CapiguardSkipsNotWatched
          expr: absent(apiserver_admission_webhook_request_total)
          for: 1h
          labels: {severity: info}
          annotations:
            summary: Prometheus has no admission metrics from the API server.
            description: CapiguardWebhookSkipped cannot fire. Scrape the API server, and keep apiserver_admission_webhook_*.
        - alert: CapiguardDown
          expr: absent(capiguard_build_info)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No replica of capiguard can be scraped.
            description: If none runs, writes go unchecked and its conditions are frozen. See the pods in capiguard-system.
        - alert: CapiguardNoLeader
          expr: max(leader_election_master_status{name="capiguard"}) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No replica of capiguard is the leader.
            description: Its conditions are frozen. See the Lease capiguard in capiguard-system, and the pods' logs.
        - alert: CapiguardHandlerFailing
          expr: sum by (webhook) (increase(capiguard_admission_answers_total{answer="failed"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: The handler {{ $labels.webhook }} hit an error and allowed a write.
            description: Search capiguard's log for "Allowed a write without a check".
        # The other causes, such as a template that is applied after its owner, are part of everyday use.
        - alert: CapiguardProbesFailing
          expr: |
            sum by (cause) (
              increase(capiguard_verdicts_total{origin="admission", verdict="Unchecked", cause=~"NoRights|Timeout|WebhookDown|Failed"}[15m])
            ) > 0
          labels: {severity: warning}
          annotations:
            summary: Writes were allowed with a clone unchecked ({{ $labels.cause }}).
            description: Each writer got a warning with the details. For NoRights, kubectl capiguard doctor gives the rule to grant.
        - alert: CapiguardConditionWritesFailing
          expr: sum by (condition) (increase(capiguard_condition_write_errors_total[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: capiguard cannot write {{ $labels.condition }}.
            description: The condition may be out of date. Check that Cluster API's conversion webhook answers.
        # cert-manager renews 30 days ahead, so by now it has failed for more than two weeks.
        - alert: CapiguardCertificateExpiring
          expr: min(capiguard_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: capiguard's serving certificate has less than 14 days left.
            description: Once it expires, every webhook is skipped. Describe the Certificate capiguard in capiguard-system.
    # max, not sum: while the lead changes hands, two replicas may report the same objects.
    - name: capiguard.fleet
      rules:
        - alert: CapiguardMachinesNotAdmissible
          expr: max by (kind, reason) (capiguard_conditions{condition="MachinesAdmissible", status="False", kind!="Cluster"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} {{ $labels.kind }} could not create a machine ({{ $labels.reason }})."
            description: Run kubectl capiguard check --all-namespaces.
        - alert: CapiguardMachinesUnchecked
          expr: max by (kind) (capiguard_conditions{condition="MachinesAdmissible", status="Unknown", kind!="Cluster"}) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: "{{ $value }} {{ $labels.kind }} cannot be checked."
            description: The message of the condition MachinesAdmissible says why.
        # A rollout may take hours, and a pause is someone's choice.
        - alert: CapiguardSpecNotConsistent
          expr: |
            max by (reason) (capiguard_conditions{condition="SpecConsistent", status="False"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} Cluster has objects that do not fit together ({{ $labels.reason }})."
            description: Run kubectl capiguard check --all-namespaces --problems-only.
        - alert: CapiguardControlPlaneNotConverged
          expr: |
            max by (reason) (
              capiguard_conditions{condition="ControlPlaneConverged", kind!="Cluster", reason=~"Blocked|Degraded|ControllerDown|ClusterUnreachable|StatusStale"}
            ) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} KubeadmControlPlane cannot be shown to have converged ({{ $labels.reason }})."
            description: Run kubectl capiguard status --all-namespaces.
