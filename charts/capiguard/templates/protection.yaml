{{- range include "capiguard.objects" (.Files.Get "files/protection.yaml") | fromJsonArray }}
{{- range dig "matchConstraints" "resourceRules" list .spec }}
{{- include "capiguard.addProviderGroups" (dict "rule" . "groups" $.Values.providerGroups) }}
{{- end }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
