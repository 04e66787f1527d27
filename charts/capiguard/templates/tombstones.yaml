{{- /* Helm installs a CRD from the folder crds only once, so an upgrade from a release without it would lack it. */}}
{{- range include "capiguard.objects" (.Files.Get "files/tombstones.yaml") | fromJsonArray }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
