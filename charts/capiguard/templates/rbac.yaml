{{- range include "capiguard.objects" (.Files.Get "files/rbac.yaml") | fromJsonArray }}
{{- range .rules }}
{{- include "capiguard.addProviderGroups" (dict "rule" . "groups" $.Values.providerGroups) }}
{{- end }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
