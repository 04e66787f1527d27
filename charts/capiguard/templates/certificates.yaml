{{- range include "capiguard.objects" (.Files.Get "files/certificates.yaml") | fromJsonArray }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
