{{- $name := print .Release.Name "-cp" }}
{{- $machine := include "cluster.machine" (list .Values .Values.controlPlane) }}
{{- $machineTemplate := include "cluster.templateName" (list $name $machine) -}}
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  # Cluster API deletes it after the workers, which it drains through this control plane.
  annotations: {helm.sh/resource-policy: keep}
spec:
  replicas: {{ .Values.controlPlane.replicas }}
  version: {{ .Values.version }}
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachineTemplate, name: {{ $machineTemplate }}}
  kubeadmConfigSpec: {{- toYaml .Values.controlPlane.kubeadmConfigSpec | nindent 4 }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: {{ $machineTemplate }}
  namespace: {{ .Release.Namespace }}
spec:
  template:
    spec: {{- $machine | nindent 6 }}
