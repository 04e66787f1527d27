{{/* The namespace is fixed: the dry-run-only policy knows our account by its full name. */}}
{{- define "capiguard.metadata" -}}
name: capiguard
namespace: capiguard-system
labels:
  {{- merge (dict "app.kubernetes.io/name" "capiguard") (.Values.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Takes an object of a generated file and the values, and adds the user's labels to the object. */}}
{{- define "capiguard.addLabels" -}}
{{- with .values.labels }}
{{- $_ := set $.object.metadata "labels" (merge ($.object.metadata.labels | default dict) .) }}
{{- end }}
{{- end }}

{{/* The container's ports, as a JSON object. */}}
{{- define "capiguard.ports" -}}
{{- mergeOverwrite (dict "webhook" 9443 "metrics" 8443 "health" 9440) (.Values.ports | default dict) | toJson }}
{{- end }}

{{/* Takes cidrs and peers, and gives the peers of a NetworkPolicy's rule as a JSON array. */}}
{{- define "capiguard.peers" -}}
{{- $peers := .peers | default list }}
{{- range .cidrs }}
{{- $peers = append $peers (dict "ipBlock" (dict "cidr" .)) }}
{{- end }}
{{- toJson $peers }}
{{- end }}

{{/* Helm must store a release before it creates anything, so a release cannot create its own namespace. */}}
{{- define "capiguard.ownsNamespace" -}}
{{- if and .Values.createNamespace (ne .Release.Namespace "capiguard-system") }}true{{ end }}
{{- end }}

{{/* Takes the text of a generated file, and gives its objects as a JSON array. */}}
{{- define "capiguard.objects" -}}
{{- $objects := list }}
{{- range rest (splitList "\n---\n" .) }}
{{- $objects = append $objects (fromYaml .) }}
{{- end }}
{{- toJson $objects }}
{{- end }}

{{/* Takes a rule, of RBAC or of a webhook, and groups. A rule for infrastructure providers gains those groups. */}}
{{- define "capiguard.addProviderGroups" -}}
{{- if has "infrastructure.cluster.x-k8s.io" (.rule.apiGroups | default list) }}
{{- $_ := set .rule "apiGroups" (concat .rule.apiGroups (.groups | default list) | uniq) }}
{{- end }}
{{- end }}
