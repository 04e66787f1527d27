package history

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/capiguard/capiguard/internal/kinds"
)

// kubeadmConfigIn returns a copy of a decoded owner's kubeadmConfigSpec, without what is empty.
func kubeadmConfigIn(kind *kinds.Kind, owner map[string]any) map[string]any {
	config, isSet := kind.InlineBootstrap.In(owner).(map[string]any)
	if !isSet {
		return map[string]any{}
	}
	config = runtime.DeepCopyJSON(config)
	dropEmpty(config)
	return config
}

// onlyReordered reports whether two states differ in their bootstrap configuration by no more than the order of arguments.
func onlyReordered(a, b state) bool {
	return b.kind.Cloner == kinds.ByKubeadm && a.bootstrap != nil && b.bootstrap != nil &&
		reflect.DeepEqual(sortedArgs(kubeadmConfigIn(b.kind, a.bootstrap)), sortedArgs(kubeadmConfigIn(b.kind, b.bootstrap)))
}

// partThatRolls cuts a kubeadmConfigSpec down to what Cluster API compares for a
// Machine that has joined, in controlplane/kubeadm/pkg/filters.go.
func partThatRolls(spec map[string]any) map[string]any {
	for _, path := range []kinds.Path{
		"initConfiguration",
		"clusterConfiguration.controlPlaneEndpoint",
		"clusterConfiguration.dns",
		"joinConfiguration.discovery",
		"joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
	} {
		unstructured.RemoveNestedField(spec, path.Names()...)
	}
	for path, implied := range map[kinds.Path]any{
		"format": "cloud-config",
		"joinConfiguration.nodeRegistration.imagePullPolicy":             "IfNotPresent",
		"clusterConfiguration.featureGates.ControlPlaneKubeletLocalMode": true,
	} {
		if parent, name := locate(spec, path); parent[name] == implied {
			delete(parent, name)
		}
	}
	dropEmpty(spec)
	return spec
}

// dropEmpty removes what a round trip through Cluster API's types would.
func dropEmpty(fields map[string]any) {
	for name, value := range fields {
		empty := value == nil
		switch value := value.(type) {
		case map[string]any:
			dropEmpty(value)
			empty = len(value) == 0
		case []any:
			for _, item := range value {
				if item, ok := item.(map[string]any); ok {
					dropEmpty(item)
				}
			}
			// No taints at all is not the same as kubeadm's default taints.
			empty = len(value) == 0 && name != "taints"
		}
		if empty {
			delete(fields, name)
		}
	}
}

// sortedArgs copies fields, with each list of extra arguments in order of name.
func sortedArgs(fields map[string]any) map[string]any {
	argName := func(arg any) string {
		fields, _ := arg.(map[string]any)
		name, _ := fields["name"].(string)
		return name
	}
	sorted := make(map[string]any, len(fields))
	for name, value := range fields {
		sorted[name] = value
		if nested, ok := value.(map[string]any); ok {
			sorted[name] = sortedArgs(nested)
		} else if args, ok := value.([]any); ok && (name == "extraArgs" || name == "kubeletExtraArgs") {
			sorted[name] = slices.SortedStableFunc(slices.Values(args), func(a, b any) int {
				return strings.Compare(argName(a), argName(b))
			})
		}
	}
	return sorted
}
