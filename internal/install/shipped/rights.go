package shipped

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/tombstone"
)

// Account is the server's user name.
const Account = "system:serviceaccount:" + install.Namespace + ":" + install.Name

// CIGroups are those that config/ci binds.
var CIGroups = []string{"system:serviceaccounts:capiguard-ci", "capiguard:ci"}

var (
	// Read are the verbs that a cache needs.
	Read   = []string{"get", "list", "watch"}
	follow = []string{"list", "watch"}
	create = []string{"create"}
)

// Allow is a rule for resources of one API group.
func Allow(verbs []string, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{group}, Resources: resources}
}

func named(rule rbacv1.PolicyRule, names ...string) rbacv1.PolicyRule {
	rule.ResourceNames = names
	return rule
}

// ClusterRights are the server's in every namespace. A right to write that is
// added here is held to dry runs: see [DryRunRules].
func ClusterRights(owners []*kinds.Kind) []rbacv1.PolicyRule {
	core := clusterv1.GroupVersion.Group
	rules := []rbacv1.PolicyRule{
		Allow(Read, core, "clusterclasses", "clusters", "machinehealthchecks", "machinepools"),
		Allow(follow, core, "machines"),
		// To dry-run what a topology renders.
		Allow(create, core, "machinehealthchecks"),
		// Any control plane, and the template for one that a class names.
		Allow(slices.Concat(create, Read), kinds.ControlPlaneGroup, "*"),
		Allow([]string{"patch"}, kinds.ControlPlaneGroup, "*/status"),
		{Verbs: slices.Concat(create, Read), APIGroups: kinds.ProviderGroups, Resources: []string{"*"}},

		// What can change a verdict.
		Allow(Read, "", "namespaces"),
		Allow(Read, "", "resourcequotas"),
		Allow(Read, "apiextensions.k8s.io", "customresourcedefinitions"),
		Allow(Read, "admissionregistration.k8s.io",
			"mutatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings", "validatingwebhookconfigurations"),

		Allow(create, "events.k8s.io", "events"),
		Allow([]string{"create", "delete", "list"}, tombstone.Kind.Group, tombstone.Resource),
		// To check who asks for metrics.
		Allow(create, "authentication.k8s.io", "tokenreviews"),
		Allow(create, "authorization.k8s.io", "subjectaccessreviews"),
	}
	for _, kind := range owners {
		rules = append(rules, Allow(Read, kind.Group, kind.Resource))
		if kind.Topology.NameLabel != "" { // A topology renders its pools.
			rules = append(rules, Allow(create, kind.Group, kind.Resource))
		}
	}
	leases := kinds.Leases(slices.Concat(owners, kinds.KnownControlPlanes()))
	rules = append(rules, named(Allow(follow, "coordination.k8s.io", "leases"), slices.Sorted(slices.Values(leases))...))
	return append(rules, CoreWrites(owners)...)
}

// CoreWrites are the rights to probe Machines and to write conditions. The server starts without them, so doctor checks them.
func CoreWrites(owners []*kinds.Kind) []rbacv1.PolicyRule {
	patch := []string{"patch"}
	rules := []rbacv1.PolicyRule{
		Allow(create, clusterv1.GroupVersion.Group, "machines"),
		Allow(patch, clusterv1.GroupVersion.Group, "clusters/status"),
	}
	for _, kind := range owners {
		rules = append(rules, Allow(patch, kind.Group, kind.Resource+"/status"))
	}
	return rules
}

// NamespaceRights are the server's in its own namespace, for leader election.
func NamespaceRights() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		Allow([]string{"create", "patch"}, "", "events"),
		Allow(create, "coordination.k8s.io", "leases"),
		named(Allow([]string{"get", "update"}, "coordination.k8s.io", "leases"), install.Name),
	}
}

// CIRole is the name of the role that has [CIRights].
const CIRole = "capiguard-check"

// CIRights are what "kubectl capiguard check" needs. [DryRunRules] hold the writes to dry runs, for [CIGroups] and no others.
func CIRights(owners []*kinds.Kind) []rbacv1.PolicyRule {
	core, bootstrap := clusterv1.GroupVersion.Group, kinds.ProviderGroups[0]
	look, try := []string{"get", "list"}, []string{"create", "get", "list", "patch"}
	rules := []rbacv1.PolicyRule{
		Allow(look, "", "namespaces", "resourcequotas"),
		Allow([]string{"get"}, "apiextensions.k8s.io", "customresourcedefinitions"),
		Allow(look, "admissionregistration.k8s.io",
			"mutatingwebhookconfigurations", "validatingadmissionpolicies", "validatingwebhookconfigurations"),
		Allow(try, core, "clusterclasses", "clusters", "machinedrainrules", "machinehealthchecks", "machinepools"),
		Allow([]string{"create", "list"}, core, "machines"),
		Allow(try, "addons.cluster.x-k8s.io", "clusterresourcesets"),
		{Verbs: try, APIGroups: []string{kinds.ControlPlaneGroup, kinds.ProviderGroups[1]}, Resources: []string{"*"}},
		Allow(create, bootstrap, "*"),
		// Templates only: a KubeadmConfig holds a token that joins a node to its cluster, and even a dry-run patch returns the object.
		Allow([]string{"get", "list", "patch"}, bootstrap, "eksconfigtemplates", "k0sworkerconfigtemplates",
			"kthreesconfigtemplates", "kubeadmconfigtemplates", "rke2configtemplates", "talosconfigtemplates"),
	}
	for _, kind := range owners {
		if kind.Group != kinds.ControlPlaneGroup {
			rules = append(rules, Allow(try, kind.Group, kind.Resource))
		}
	}
	return rules
}
