{{- $file := .Files.Get "files/policy.yaml" }}
{{- if .Values.createDryRunPolicy }}
{{- range include "capiguard.objects" $file | fromJsonArray }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

{{- /* These groups get a policy of their own, since config/ci installs the one above too, without them. */}}
{{- with without (.Values.providerGroups | default list) "bootstrap.cluster.x-k8s.io" "infrastructure.cluster.x-k8s.io" }}
{{- $rule := dict "apiGroups" . "apiVersions" (list "*") "operations" (list "CREATE") "resources" (list "*") }}
{{- range include "capiguard.objects" $file | fromJsonArray }}
{{- $_ := set .metadata "name" (printf "%s-providers" .metadata.name) }}
{{- if .spec.policyName }}
{{- $_ := set .spec "policyName" .metadata.name }}
{{- else }}
{{- $_ := set .spec.matchConstraints "resourceRules" (list $rule) }}
{{- end }}
{{- include "capiguard.addLabels" (dict "object" . "values" $.Values) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
