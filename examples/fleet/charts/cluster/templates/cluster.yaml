apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  {{- with .Values.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSCluster, name: {{ .Release.Name }}}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: {{ .Release.Name }}-cp}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  # Cluster API deletes it after the last Machine. If Helm did so first, the Machines would hang.
  annotations: {helm.sh/resource-policy: keep}
spec:
  region: {{ .Values.region }}
