{{/*
A template's name ends in a hash of its spec. Cluster API replaces Machines only when their owner names another template.
It takes a prefix and the spec.
*/}}
{{- define "cluster.templateName" -}}
{{ index . 0 }}-{{ index . 1 | toJson | sha256sum | trunc 8 }}
{{- end }}

{{/* The spec of an AWSMachine. It takes the values, and those of the control plane or a pool. */}}
{{- define "cluster.machine" -}}
{{- $values := index . 0 -}}
instanceType: {{ (index . 1).instanceType }}
ami: {id: {{ $values.image }}}
sshKeyName: {{ $values.sshKeyName }}
{{- end }}
