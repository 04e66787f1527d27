package rules

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// UnknownFailureDomain is a failure domain that is not among those in the Cluster's status.
const UnknownFailureDomain finding.Reason = "UnknownFailureDomain"

func init() { define(rule{reason: UnknownFailureDomain, find: unknownFailureDomain}) }

func unknownFailureDomain(ctx context.Context, s *subject) (findings []finding.Finding, _ error) {
	asked := failureDomains(s.object)
	if len(asked) == 0 {
		return nil, nil
	}
	cluster, err := s.cluster(ctx)
	if cluster == nil {
		return nil, err
	}
	known, err := s.knownDomains(ctx, cluster)
	if len(known) == 0 {
		return nil, err
	}
	for _, domain := range asked {
		isDomain := func(other failureDomain) bool { return other.name == domain.name }
		toldOfCluster := capi.TopologyOwned(s.object) && slices.ContainsFunc(failureDomains(cluster), isDomain)
		if !slices.Contains(known, domain.name) && !toldOfCluster {
			findings = append(findings, finding.Finding{
				Severity: finding.Warning, Field: domain.field,
				Message: fmt.Sprintf("%s asks for the failure domain %s, but %s has only %s. Use one of those", s.key,
					domain.name, graph.KeyOf(cluster), text.Few(known, len(known))),
			})
		}
	}
	return findings, nil
}

// knownDomains is empty if the Cluster lists none, or if the change edits its infrastructure, which may add one.
func (s *subject) knownDomains(ctx context.Context, cluster *unstructured.Unstructured) (names []string, _ error) {
	if key := graph.ReferenceAt(cluster, graph.InfrastructureRef).Target; s.after.Changes(key) {
		stored, err := s.before.Get(ctx, key)
		if err != nil || len(differingFields(stored, s.after.Written(key), "spec")) > 0 {
			return nil, err
		}
	}
	stored, err := s.before.Get(ctx, graph.KeyOf(cluster))
	for _, domain := range graph.ItemsAt(stored, "status.failureDomains") {
		names = append(names, graph.ValueAt[string](domain, "name"))
	}
	slices.Sort(names)
	return names, err
}

type failureDomain struct {
	field kinds.Path
	name  string
}

// failureDomains are those that an owner asks for, or the pools in a Cluster's topology.
func failureDomains(object *unstructured.Unstructured) (domains []failureDomain) {
	read := func(field kinds.Path, spec *unstructured.Unstructured) {
		if name := graph.ValueAt[string](spec, "failureDomain"); name != "" {
			domains = append(domains, failureDomain{field.Child("failureDomain"), name})
		}
		for i, value := range graph.ValueAt[[]any](spec, "failureDomains") {
			domains = append(domains, failureDomain{item(field.Child("failureDomains"), i), fmt.Sprint(value)})
		}
	}
	readAt := func(field kinds.Path) {
		read(field, &unstructured.Unstructured{Object: graph.ValueAt[map[string]any](object, field)})
	}
	switch kind := graph.OwnerKind(object); {
	case kind == kinds.MachinePool:
		readAt("spec")
	case kind != nil:
		readAt(kind.MachineTemplate.Child("spec"))
	case graph.KeyOf(object).GroupKind == graph.ClusterKind:
		for _, pools := range []kinds.Path{"spec.topology.workers.machineDeployments", "spec.topology.workers.machinePools"} {
			for i, pool := range graph.ItemsAt(object, pools) {
				read(item(pools, i), pool)
			}
		}
	}
	return domains
}
