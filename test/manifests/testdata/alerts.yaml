# For promtool test rules. The test writes rules.yaml from config/monitoring.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: the very first skip fires, for ten minutes
    interval: 1m
    input_series:
      - {series: 'up{job="apiserver", instance="a"}', values: 1x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="owners.preflight.capiguard.io"}', values: _x20 1x40}
    alert_rule_test:
      - {eval_time: 19m, alertname: CapiguardWebhookSkipped, exp_alerts: []}
      - eval_time: 21m
        alertname: CapiguardWebhookSkipped
        exp_alerts:
          - exp_labels: {severity: warning, name: owners.preflight.capiguard.io}
            exp_annotations:
              summary: The webhook owners.preflight.capiguard.io is being skipped.
              description: The API server got no answer and let writes through. Run kubectl capiguard doctor.
      - {eval_time: 31m, alertname: CapiguardWebhookSkipped, exp_alerts: []}

  - name: a later skip fires too
    interval: 1m
    input_series:
      - {series: 'up{job="apiserver", instance="a"}', values: 1x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="history.capiguard.io"}', values: 7x20 8x40}
    alert_rule_test:
      - {eval_time: 19m, alertname: CapiguardWebhookSkipped, exp_alerts: []}
      - eval_time: 22m
        alertname: CapiguardWebhookSkipped
        exp_alerts:
          - exp_labels: {severity: warning, name: history.capiguard.io}
            exp_annotations:
              summary: The webhook history.capiguard.io is being skipped.
              description: The API server got no answer and let writes through. Run kubectl capiguard doctor.
      - {eval_time: 35m, alertname: CapiguardWebhookSkipped, exp_alerts: []}

  - name: old skips do not fire when Prometheus starts to scrape
    interval: 1m
    input_series:
      - {series: 'up{job="apiserver", instance="a"}', values: _x20 1x40}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="owners.preflight.capiguard.io"}', values: _x20 9x40}
    alert_rule_test:
      - {eval_time: 21m, alertname: CapiguardWebhookSkipped, exp_alerts: []}
      - {eval_time: 31m, alertname: CapiguardWebhookSkipped, exp_alerts: []}

  - name: old skips do not fire after a failed scrape
    interval: 1m
    input_series:
      - {series: 'up{job="apiserver", instance="a"}', values: 1x19 0 1x40}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="owners.preflight.capiguard.io"}', values: 9x19 stale 9x40}
    alert_rule_test:
      - {eval_time: 22m, alertname: CapiguardWebhookSkipped, exp_alerts: []}
      - {eval_time: 30m, alertname: CapiguardWebhookSkipped, exp_alerts: []}
      - {eval_time: 31m, alertname: CapiguardWebhookSkipped, exp_alerts: []}

  - name: the first skip after the API server restarts fires
    interval: 1m
    input_series:
      - {series: 'up{job="apiserver", instance="a"}', values: 1x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="owners.preflight.capiguard.io"}', values: 1x10 stale _x18 1x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: CapiguardWebhookSkipped, exp_alerts: []}
      - eval_time: 32m
        alertname: CapiguardWebhookSkipped
        exp_alerts:
          - exp_labels: {severity: warning, name: owners.preflight.capiguard.io}
            exp_annotations:
              summary: The webhook owners.preflight.capiguard.io is being skipped.
              description: The API server got no answer and let writes through. Run kubectl capiguard doctor.

  - name: the skips of other webhooks are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="apiserver", instance="a"}', values: 1x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="policy.example.com"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: CapiguardWebhookSkipped, exp_alerts: []}

  - name: an API server that is no longer scraped is reported
    interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_request_total{name="default.cluster.cluster.x-k8s.io"}', values: 1x70 stale}
    alert_rule_test:
      - {eval_time: 70m, alertname: CapiguardSkipsNotWatched, exp_alerts: []}
      - eval_time: 135m
        alertname: CapiguardSkipsNotWatched
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Prometheus has no admission metrics from the API server.
              description: CapiguardWebhookSkipped cannot fire. Scrape the API server, and keep apiserver_admission_webhook_*.

  - name: one replica is enough
    interval: 1m
    input_series:
      - {series: 'capiguard_build_info{instance="a"}', values: 1x5 stale}
      - {series: 'capiguard_build_info{instance="b"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: CapiguardDown, exp_alerts: []}
      - {eval_time: 24m, alertname: CapiguardDown, exp_alerts: []}
      - eval_time: 27m
        alertname: CapiguardDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica of capiguard can be scraped.
              description: If none runs, writes go unchecked and its conditions are frozen. See the pods in capiguard-system.

  - name: a change of leader is fine, and none is not
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="capiguard", instance="a"}', values: 1x5 0x40}
      - {series: 'leader_election_master_status{name="capiguard", instance="b"}', values: 0x7 1x10 0x30}
      - {series: 'leader_election_master_status{name="other", instance="c"}', values: 1x50}
    alert_rule_test:
      - {eval_time: 15m, alertname: CapiguardNoLeader, exp_alerts: []}
      - eval_time: 30m
        alertname: CapiguardNoLeader
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica of capiguard is the leader.
              description: Its conditions are frozen. See the Lease capiguard in capiguard-system, and the pods' logs.

  - name: one failed answer fires, and refusals do not
    interval: 1m
    input_series:
      - {series: 'capiguard_admission_answers_total{webhook="/history", answer="failed"}', values: 0x20 1x40}
      - {series: 'capiguard_admission_answers_total{webhook="/history", answer="refused"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: CapiguardHandlerFailing, exp_alerts: []}
      - eval_time: 22m
        alertname: CapiguardHandlerFailing
        exp_alerts:
          - exp_labels: {severity: warning, webhook: /history}
            exp_annotations:
              summary: The handler /history hit an error and allowed a write.
              description: Search capiguard's log for "Allowed a write without a check".
      - {eval_time: 40m, alertname: CapiguardHandlerFailing, exp_alerts: []}

  - name: missing rights fire, and a missing template does not
    interval: 1m
    input_series:
      - {series: 'capiguard_verdicts_total{origin="admission", verdict="Unchecked", cause="NoRights"}', values: 0x20 1x40}
      - {series: 'capiguard_verdicts_total{origin="admission", verdict="Unchecked", cause="TemplateNotFound"}', values: 0+1x60}
      - {series: 'capiguard_verdicts_total{origin="background", verdict="Unchecked", cause="Timeout"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: CapiguardProbesFailing, exp_alerts: []}
      - eval_time: 22m
        alertname: CapiguardProbesFailing
        exp_alerts:
          - exp_labels: {severity: warning, cause: NoRights}
            exp_annotations:
              summary: Writes were allowed with a clone unchecked (NoRights).
              description: Each writer got a warning with the details. For NoRights, kubectl capiguard doctor gives the rule to grant.

  - name: writes that keep failing fire, and one does not
    interval: 1m
    input_series:
      - {series: 'capiguard_condition_write_errors_total{condition="MachinesAdmissible"}', values: 0+2x30}
      - {series: 'capiguard_condition_write_errors_total{condition="ControlPlaneConverged"}', values: 0x10 1x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: CapiguardConditionWritesFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: CapiguardConditionWritesFailing
        exp_alerts:
          - exp_labels: {severity: warning, condition: MachinesAdmissible}
            exp_annotations:
              summary: capiguard cannot write MachinesAdmissible.
              description: The condition may be out of date. Check that Cluster API's conversion webhook answers.

  - name: one replica that did not reload fires, from 14 days before
    interval: 1m
    input_series:
      - {series: 'capiguard_certificate_expiry_timestamp_seconds{instance="a"}', values: 1211400x60}
      - {series: 'capiguard_certificate_expiry_timestamp_seconds{instance="b"}', values: 7776000x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: CapiguardCertificateExpiring, exp_alerts: []}
      - eval_time: 50m
        alertname: CapiguardCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: capiguard's serving certificate has less than 14 days left.
              description: Once it expires, every webhook is skipped. Describe the Certificate capiguard in capiguard-system.

  - name: owners that stay denied fire, and their Cluster is not counted again
    interval: 1m
    input_series:
      - {series: 'capiguard_conditions{kind="MachineDeployment", condition="MachinesAdmissible", status="False", reason="MachineDenied"}', values: 2x30}
      - {series: 'capiguard_conditions{kind="Cluster", condition="MachinesAdmissible", status="False", reason="MachineDenied"}', values: 1x30}
      - {series: 'capiguard_conditions{kind="KubeadmControlPlane", condition="MachinesAdmissible", status="False", reason="TemplateNotFound"}', values: 1x5 0x25}
      - {series: 'capiguard_conditions{kind="MachineDeployment", condition="MachinesAdmissible", status="True", reason="Admitted"}', values: 9x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CapiguardMachinesNotAdmissible, exp_alerts: []}
      - eval_time: 20m
        alertname: CapiguardMachinesNotAdmissible
        exp_alerts:
          - exp_labels: {severity: warning, kind: MachineDeployment, reason: MachineDenied}
            exp_annotations:
              summary: 2 MachineDeployment could not create a machine (MachineDenied).
              description: Run kubectl capiguard check --all-namespaces.

  - name: owners that stay unchecked fire
    interval: 1m
    input_series:
      - {series: 'capiguard_conditions{kind="MachineDeployment", condition="MachinesAdmissible", status="Unknown", reason="Unchecked"}', values: 3x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: CapiguardMachinesUnchecked, exp_alerts: []}
      - eval_time: 65m
        alertname: CapiguardMachinesUnchecked
        exp_alerts:
          - exp_labels: {severity: info, kind: MachineDeployment}
            exp_annotations:
              summary: 3 MachineDeployment cannot be checked.
              description: The message of the condition MachinesAdmissible says why.

  - name: stale evidence fires, and a rollout or a pause does not
    interval: 1m
    input_series:
      - {series: 'capiguard_conditions{kind="KubeadmControlPlane", condition="ControlPlaneConverged", status="Unknown", reason="ControllerDown"}', values: 4x30}
      - {series: 'capiguard_conditions{kind="KubeadmControlPlane", condition="ControlPlaneConverged", status="False", reason="RollingOut"}', values: 1x30}
      - {series: 'capiguard_conditions{kind="KubeadmControlPlane", condition="ControlPlaneConverged", status="Unknown", reason="Paused"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CapiguardControlPlaneNotConverged, exp_alerts: []}
      - eval_time: 20m
        alertname: CapiguardControlPlaneNotConverged
        exp_alerts:
          - exp_labels: {severity: warning, reason: ControllerDown}
            exp_annotations:
              summary: 4 KubeadmControlPlane cannot be shown to have converged (ControllerDown).
              description: Run kubectl capiguard status --all-namespaces.

  - name: an error of consistency fires, and a warning does not
    interval: 1m
    input_series:
      - {series: 'capiguard_conditions{kind="Cluster", condition="SpecConsistent", status="False", reason="ReferenceNotFound"}', values: 2x30}
      - {series: 'capiguard_conditions{kind="Cluster", condition="SpecConsistent", status="True", reason="Consistent"}', values: 9x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CapiguardSpecNotConsistent, exp_alerts: []}
      - eval_time: 20m
        alertname: CapiguardSpecNotConsistent
        exp_alerts:
          - exp_labels: {severity: warning, reason: ReferenceNotFound}
            exp_annotations:
              summary: 2 Cluster has objects that do not fit together (ReferenceNotFound).
              description: Run kubectl capiguard check --all-namespaces --problems-only.
