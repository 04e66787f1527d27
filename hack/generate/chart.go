package main

import (
	"fmt"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/capiguard/capiguard/internal/install/shipped"
)

// fileOfKind sorts the objects of config/default. The other kinds have templates of their own.
var fileOfKind = map[string]string{
	"ServiceAccount": "rbac", "Role": "rbac", "RoleBinding": "rbac", "ClusterRole": "rbac", "ClusterRoleBinding": "rbac",
	"ValidatingAdmissionPolicy": "policy", "ValidatingAdmissionPolicyBinding": "policy",
	"MutatingWebhookConfiguration": "webhooks", "ValidatingWebhookConfiguration": "webhooks",
	"Issuer": "certificates", "Certificate": "certificates",
}

// chartFiles are the parts of the Helm chart that are copies of config, so that the two cannot drift.
func chartFiles() (files, error) {
	generated := files{}
	for dir, fileOf := range map[string]func(kind, name string) string{
		"config/default":    defaultFile,
		"config/monitoring": monitoringFile,
	} {
		objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
		if err != nil {
			return nil, fmt.Errorf("building %s: %w", dir, err)
		}
		for _, object := range objects.Resources() {
			name := fileOf(object.GetKind(), object.GetName())
			if name == "" {
				continue
			}
			document, err := object.AsYAML()
			if err != nil {
				return nil, err
			}
			path := "charts/capiguard/files/" + name + ".yaml"
			if generated[path] == nil {
				generated[path] = header(dir)
			}
			generated[path] = fmt.Appendf(generated[path], "---\n%s", document)
		}
	}
	return generated, nil
}

func defaultFile(kind, name string) string {
	if kind == "CustomResourceDefinition" || name == shipped.TombstonePolicy {
		return "tombstones"
	}
	if name == shipped.ProtectionPolicy {
		return "protection"
	}
	return fileOfKind[kind]
}

func monitoringFile(kind, _ string) string {
	switch kind {
	case "PrometheusRule":
		return "alerts"
	case "ConfigMap":
		return "dashboard"
	default:
		return "scrape"
	}
}
