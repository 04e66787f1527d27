package history

import (
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/kinds"
)

// digestKubeadm fills in the digests of a kubeadmConfigSpec, and changes it on the way.
//
// A write through v1beta1 sorts every list of arguments, in the old object too.
// So the digest of the whole is blind to their order, and the rollout digest,
// like the control plane's controller, is not. That tells a reordering from
// every other change.
func (s *state) digestKubeadm(config any) {
	spec, _ := config.(map[string]any)
	if spec == nil {
		spec = map[string]any{}
	}
	dropEmpty(spec)
	s.kubeadmInOrder = digest(spec)
	s.marks.Kubeadm = digest(sortedArgs(spec))
	dropWhatRollsNothing(spec)
	s.marks.KubeadmRollout = digest(spec)
}

// compareKubeadm reports whether the kubeadmConfigSpec has changed, and whether that replaces Machines.
func compareKubeadm(from, to state) (changed, rolls bool) {
	rolls = from.marks.KubeadmRollout != to.marks.KubeadmRollout
	reordered := from.kubeadmInOrder != "" && to.kubeadmInOrder != "" && from.kubeadmInOrder != to.kubeadmInOrder
	return rolls || reordered || from.marks.Kubeadm != to.marks.Kubeadm, rolls
}

// dropWhatRollsNothing leaves what Cluster API compares for a Machine that has
// joined, in controlplane/kubeadm/pkg/filters.go.
func dropWhatRollsNothing(spec map[string]any) {
	for _, path := range []kinds.Path{
		"initConfiguration",
		"clusterConfiguration.controlPlaneEndpoint",
		"clusterConfiguration.dns",
		"joinConfiguration.discovery",
		"joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
	} {
		parent, name := locate(spec, path)
		delete(parent, name)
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
