{{- if .Values.networkPolicy.enabled }}
{{- $ports := include "capiguard.ports" . | fromJson }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "capiguard.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: capiguard
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ $ports.webhook }}}
      {{- with include "capiguard.peers" (dict "cidrs" $policy.webhookCIDRs "peers" $policy.webhookPeers) | fromJsonArray }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - from:
        {{- $policy.metricsPeers | default (list (dict "namespaceSelector" dict)) | toYaml | nindent 8 }}
      ports:
        - {protocol: TCP, port: {{ $ports.metrics }}}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
      {{- with include "capiguard.peers" (dict "cidrs" $policy.apiServerCIDRs "peers" $policy.apiServerPeers) | fromJsonArray }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
{{- end }}
