{{- range $pool, $settings := .Values.pools }}
{{- $name := print $.Release.Name "-" $pool }}
{{- $machine := include "cluster.machine" (list $.Values $settings) }}
{{- $machineTemplate := include "cluster.templateName" (list $name $machine) }}
{{- $configTemplate := include "cluster.templateName" (list $name $.Values.kubeletArgs) }}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
spec:
  clusterName: {{ $.Release.Name }}
  replicas: {{ $settings.replicas }}
  selector:
    matchLabels: {pool: {{ $pool }}}
  template:
    metadata:
      labels: {pool: {{ $pool }}}
    spec:
      clusterName: {{ $.Release.Name }}
      version: {{ $.Values.version }}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: {{ $configTemplate }}}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachineTemplate, name: {{ $machineTemplate }}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: {{ $machineTemplate }}
  namespace: {{ $.Release.Namespace }}
spec:
  template:
    spec: {{- $machine | nindent 6 }}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: {{ $configTemplate }}
  namespace: {{ $.Release.Namespace }}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: {{- toYaml $.Values.kubeletArgs | nindent 12 }}
{{- end }}
