{{- if include "capiguard.ownsNamespace" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: capiguard-system
  labels:
    {{- merge (dict "app.kubernetes.io/name" "capiguard") (.Values.labels | default dict) | toYaml | nindent 4 }}
    {{- /* No lesser level allows the host's network. */}}
    {{- $level := ternary "privileged" "restricted" (.Values.hostNetwork | default false) }}
    pod-security.kubernetes.io/enforce: {{ $level }}
    pod-security.kubernetes.io/warn: {{ $level }}
{{- end }}
