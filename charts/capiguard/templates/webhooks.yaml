{{- range include "capiguard.objects" (.Files.Get "files/webhooks.yaml") | fromJsonArray }}
{{- $_ := mergeOverwrite .metadata.annotations ($.Values.webhookAnnotations | default dict) }}
{{- range $webhook := .webhooks }}
{{- range .rules }}
{{- include "capiguard.addProviderGroups" (dict "rule" . "groups" $.Values.providerGroups) }}
{{- end }}
{{- with $.Values.excludeNamespaces }}
{{- $selector := $webhook.namespaceSelector | default dict }}
{{- $exclusion := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" . }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $exclusion) }}
{{- $_ := set $webhook "namespaceSelector" $selector }}
{{- end }}
{{- end }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
