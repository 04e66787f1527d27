package capi

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/kinds"
)

// These remain until their last callers read the package kinds.
var (
	MD         = kinds.MachineDeployment.GroupVersionKind
	KCP        = kinds.KubeadmControlPlane.GroupVersionKind
	OwnerKinds = []schema.GroupVersionKind{KCP, MD}
)

// IsKCP tells the two kinds of owner apart.
func IsKCP(owner *unstructured.Unstructured) bool { return owner.GetKind() == KCP.Kind }

// TemplateField is the field of an owner's spec that describes its Machines.
func TemplateField(owner *unstructured.Unstructured) string {
	return strings.TrimPrefix(string(fieldsOf(owner).MachineTemplate), "spec.")
}

// ClonedFields are those in the spec of a kind of owner that end up in a clone.
func ClonedFields(kind string) []string {
	return map[string][]string{
		MD.Kind:  {"template", "machineNaming"},
		KCP.Kind: {"machineTemplate", "machineNaming", "version", "kubeadmConfigSpec"},
	}[kind]
}
