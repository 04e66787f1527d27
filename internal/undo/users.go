package undo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// users are what a change to an object reaches.
type users struct {
	// owners are those that refer to a template.
	owners []*unstructured.Unstructured
	// classes are the class itself, or those that refer to a template.
	classes []client.ObjectKey
	// topologies are the Clusters of those classes.
	topologies []client.ObjectKey
	// clusters are those of both owners and classes, in order.
	clusters []client.ObjectKey
}

// usersOf returns those that it could find, also with an error.
func usersOf(ctx context.Context, reader client.Reader, object *unstructured.Unstructured) (u users, err error) {
	var errUnlisted error
	live := fleet.Live{Reader: reader, Unlisted: func(_ *kinds.Kind, err error) { errUnlisted = cmp.Or(errUnlisted, err) }}
	namespace := object.GetNamespace()
	var members []*unstructured.Unstructured
	switch {
	case object.GroupVersionKind() == capi.Cluster:
		u.clusters = append(u.clusters, client.ObjectKeyFromObject(object))
	case object.GroupVersionKind() == capi.ClusterClass:
		u.classes = append(u.classes, client.ObjectKeyFromObject(object))
	case capi.KindOf(object) != nil:
		members = append(members, object)
	default:
		owners, errOwners := live.OwnersOf(ctx, namespace, capi.RefTo(object))
		for _, owner := range owners {
			u.owners = append(u.owners, owner.Untyped())
		}
		var classes clusterv1.ClusterClassList
		members, err = u.owners, cmp.Or(errOwners, errUnlisted, reader.List(ctx, &classes, client.InNamespace(namespace)))
		for _, class := range classes.Items {
			if slices.Contains(capi.ClassTemplates(&class), capi.RefTo(object)) {
				u.classes = append(u.classes, client.ObjectKeyFromObject(&class))
			}
		}
	}
	for _, owner := range members {
		cluster, errCluster := live.ClusterOf(ctx, owner)
		if err = cmp.Or(err, errCluster); cluster != nil {
			u.clusters = append(u.clusters, client.ObjectKeyFromObject(cluster))
		}
	}
	for _, class := range u.classes {
		clusters, errClusters := live.ClustersOfClass(ctx, class)
		u.topologies, err = append(u.topologies, clusters...), cmp.Or(err, errClusters)
	}
	u.clusters = append(u.clusters, u.topologies...)
	slices.SortFunc(u.clusters, func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) })
	u.clusters = slices.Compact(u.clusters)
	return u, err
}

func clusterNames(clusters []client.ObjectKey) string {
	var names []string
	for _, cluster := range clusters {
		names = append(names, "Cluster "+cluster.String())
	}
	return text.Few(names, 5)
}

// checkUsers finds what restoring a template or a class does to the Machines that were made from it.
func (p *planner) checkUsers(ctx context.Context) {
	u, err := usersOf(ctx, p.client, p.owner)
	if err != nil {
		_, why := preflight.Explain(err)
		p.lose(fmt.Sprintf("not all that uses it could be listed, so it is not known which clusters the undo reaches (to see which, %s)", why))
	}
	if len(u.classes) > 0 && len(u.clusters) > 0 {
		p.warn("%s reaches every Cluster of the class, and can roll its Machines: %s", capi.Short(p.owner), clusterNames(u.clusters))
	}
	p.planTouches(ctx, u)
	p.warnOfMachines(ctx, u.owners)
}

// warnOfMachines counts those that owners have made from the content of a template that is taken back.
func (p *planner) warnOfMachines(ctx context.Context, owners []*unstructured.Unstructured) {
	p.findings = append(p.findings, string(rules.TemplateEdited)+": ")
	edit, _ := p.history.Entry(p.Plan.To + 1)
	if edit.Unobserved {
		edit, _ = p.history.Entry(p.Plan.To)
	}
	for _, owner := range owners {
		machines, err := fleet.MachinesOf(ctx, p.client, owner)
		machines = slices.DeleteFunc(machines, func(m clusterv1.Machine) bool {
			return m.DeletionTimestamp != nil || m.CreationTimestamp.Time.Before(edit.Time)
		})
		if err != nil {
			p.warn("restoring %s replaces no Machine, and those of %s could not be counted", capi.Short(p.owner), capi.Short(owner))
		} else if len(machines) > 0 {
			p.warn("restoring %s replaces no Machine, and %s has %s made from the content that is taken back. To roll them: %s",
				capi.Short(p.owner), capi.Short(owner), text.Count(len(machines), "Machine"), RollCommand(owner, machines))
		}
	}
}

// RollCommand replaces some Machines of an owner, and with them any others if the owner can do that in order.
func RollCommand(owner *unstructured.Unstructured, machines []clusterv1.Machine) string {
	path := capi.KindOf(owner).RolloutAfter
	if path == "" {
		return fmt.Sprintf("kubectl delete -n %s machine/%s", owner.GetNamespace(), machines[0].Name)
	}
	patch := `"'"$(date -u +%FT%TZ)"'"`
	for _, name := range slices.Backward(path.Names()) {
		patch = fmt.Sprintf("{%q:%s}", name, patch)
	}
	return fmt.Sprintf("kubectl patch -n %s %s --type=merge -p '%s'", owner.GetNamespace(), capi.Short(owner), patch)
}
