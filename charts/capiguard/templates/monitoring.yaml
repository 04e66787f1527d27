{{- $monitoring := .Values.monitoring }}
{{- range $file, $wanted := dict "scrape" $monitoring.serviceMonitor "alerts" $monitoring.alerts "dashboard" $monitoring.dashboard }}
{{- if $wanted }}
{{- range include "capiguard.objects" ($.Files.Get (printf "files/%s.yaml" $file)) | fromJsonArray }}
{{- $_ := mergeOverwrite .metadata.labels ($monitoring.labels | default dict) }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
