# Code generated from config/monitoring by make generate. DO NOT EDIT.
---
apiVersion: v1
data:
  capiguard.json: |
    {
      "uid": "capiguard",
      "title": "capiguard",
      "tags": ["cluster-api"],
      "schemaVersion": 39,
      "time": {"from": "now-6h", "to": "now"},
      "refresh": "1m",
      "templating": {"list": [{"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"}]},
      "panels": [
        {
          "id": 1,
          "type": "stat",
          "title": "Replicas",
          "description": "Replicas that Prometheus can scrape.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 0, "w": 6, "h": 4},
          "fieldConfig": {"defaults": {"unit": "none", "thresholds": {"mode": "absolute", "steps": [{"color": "red", "value": null}, {"color": "green", "value": 1}]}}},
          "targets": [
            {"refId": "A", "expr": "count(capiguard_build_info) or vector(0)", "instant": true}
          ]
        },
        {
          "id": 2,
          "type": "stat",
          "title": "Owners that could not create a machine",
          "description": "MachinesAdmissible is False.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 6, "y": 0, "w": 6, "h": 4},
          "fieldConfig": {"defaults": {"unit": "none", "thresholds": {"mode": "absolute", "steps": [{"color": "green", "value": null}, {"color": "red", "value": 1}]}}},
          "targets": [
            {"refId": "A", "expr": "sum(max by (kind, reason) (capiguard_conditions{condition=\"MachinesAdmissible\", status=\"False\", kind!=\"Cluster\"})) or 0 * count(capiguard_build_info)", "instant": true}
          ]
        },
        {
          "id": 3,
          "type": "stat",
          "title": "Control planes not converged",
          "description": "ControlPlaneConverged is False or Unknown. Rollouts count too.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 0, "w": 6, "h": 4},
          "fieldConfig": {"defaults": {"unit": "none", "thresholds": {"mode": "absolute", "steps": [{"color": "green", "value": null}, {"color": "yellow", "value": 1}]}}},
          "targets": [
            {"refId": "A", "expr": "sum(max by (reason) (capiguard_conditions{condition=\"ControlPlaneConverged\", kind!=\"Cluster\", status!=\"True\"})) or 0 * count(capiguard_build_info)", "instant": true}
          ]
        },
        {
          "id": 4,
          "type": "stat",
          "title": "Certificate expires in",
          "description": "cert-manager renews it 30 days ahead.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 18, "y": 0, "w": 6, "h": 4},
          "fieldConfig": {"defaults": {"unit": "s", "thresholds": {"mode": "absolute", "steps": [{"color": "red", "value": null}, {"color": "green", "value": 1209600}]}}},
          "targets": [
            {"refId": "A", "expr": "min(capiguard_certificate_expiry_timestamp_seconds) - time()", "instant": true}
          ]
        },
        {
          "id": 5,
          "type": "timeseries",
          "title": "Calls skipped",
          "description": "Calls that the API server gave up on, since it started. Each step up is a write that went unchecked.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 4, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "none", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "sum by (name) (apiserver_admission_webhook_fail_open_count{name=~\".+[.]capiguard[.]io\"})", "legendFormat": "{{name}}"}
          ]
        },
        {
          "id": 6,
          "type": "timeseries",
          "title": "Time added to a write",
          "description": "99th percentile, as the API server sees it.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 4, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "s", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "histogram_quantile(0.99, sum by (name, le) (rate(apiserver_admission_webhook_admission_duration_seconds_bucket{name=~\".+[.]capiguard[.]io\"}[$__rate_interval])))", "legendFormat": "{{name}}"}
          ]
        },
        {
          "id": 7,
          "type": "timeseries",
          "title": "Answers",
          "description": "A failed answer allowed the write without a check.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 12, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "reqps", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "sum by (answer) (rate(capiguard_admission_answers_total[$__rate_interval]))", "legendFormat": "{{answer}}"}
          ]
        },
        {
          "id": 8,
          "type": "timeseries",
          "title": "Verdicts by cause",
          "description": "One verdict for each clone.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 12, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "ops", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "sum by (origin, verdict, cause) (rate(capiguard_verdicts_total[$__rate_interval])) > 0", "legendFormat": "{{origin}}: {{verdict}} {{cause}}"}
          ]
        },
        {
          "id": 9,
          "type": "timeseries",
          "title": "Probe time",
          "description": "Time to a verdict on one clone. A check gives up after 3 s.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 20, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "s", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "histogram_quantile(0.5, sum by (origin, le) (rate(capiguard_probe_duration_seconds_bucket[$__rate_interval])))", "legendFormat": "{{origin}} p50"},
            {"refId": "B", "expr": "histogram_quantile(0.99, sum by (origin, le) (rate(capiguard_probe_duration_seconds_bucket[$__rate_interval])))", "legendFormat": "{{origin}} p99"}
          ]
        },
        {
          "id": 10,
          "type": "timeseries",
          "title": "Revisions",
          "description": "An unobserved revision is a change that got past the history webhook.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 20, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "none", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "sum by (kind, effect, unobserved) (increase(capiguard_revisions_total[$__rate_interval])) > 0", "legendFormat": "{{kind}} {{effect}}, unobserved: {{unobserved}}"}
          ]
        },
        {
          "id": 11,
          "type": "timeseries",
          "title": "Owners by MachinesAdmissible",
          "description": "The leader's latest judgement.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 28, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "none", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "max by (kind, reason) (capiguard_conditions{condition=\"MachinesAdmissible\", kind!=\"Cluster\"})", "legendFormat": "{{kind}} {{reason}}"}
          ]
        },
        {
          "id": 12,
          "type": "timeseries",
          "title": "Control planes by ControlPlaneConverged",
          "description": "The leader's latest judgement.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 28, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "none", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "max by (reason) (capiguard_conditions{condition=\"ControlPlaneConverged\", kind!=\"Cluster\"})", "legendFormat": "{{reason}}"}
          ]
        },
        {
          "id": 13,
          "type": "timeseries",
          "title": "Failed condition writes",
          "description": "While these last, a condition may be out of date.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 36, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "ops", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "sum by (condition) (rate(capiguard_condition_write_errors_total[$__rate_interval]))", "legendFormat": "{{condition}}"}
          ]
        },
        {
          "id": 14,
          "type": "timeseries",
          "title": "Memory",
          "description": "Resident memory of each replica.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 36, "w": 12, "h": 8},
          "fieldConfig": {"defaults": {"unit": "bytes", "min": 0}},
          "targets": [
            {"refId": "A", "expr": "process_resident_memory_bytes and on (job, instance) capiguard_build_info", "legendFormat": "{{instance}}"}
          ]
        }
      ]
    }
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: capiguard
    grafana_dashboard: "1"
  name: capiguard-dashboard
  namespace: capiguard-system
