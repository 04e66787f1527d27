package undo

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
)

// reveal decodes what a revision has at a path, with the secrets in place of their stand-ins.
// If one cannot be found, lost says so, in words that follow the name of a field.
func (p *planner) reveal(ctx context.Context, path string, recorded []byte) (_ any, lost string) {
	var concealed any
	_ = utiljson.Unmarshal(recorded, &concealed) // It is empty for a field that was not set.
	revealed, missing := p.history.Reveal(path, concealed)
	if missing == nil {
		return revealed, ""
	}
	clones, unread := p.clones(ctx)
	if !p.Creates { // A tombstone has no secret.
		clones = append(clones, p.Object.Object)
	}
	revealed, missing = p.history.Reveal(path, concealed, clones...)
	if missing == nil {
		return revealed, ""
	}
	why := "no Machine has that value any more"
	if unread != nil {
		why = "the Machines that may still have that value could not be read: " + timeline.Explain(unread)
	}
	return nil, fmt.Sprintf(notRestored+"a history does not keep the secret in %s, and %s", text.Few(missing, 3), why)
}

// clones has what may hold an earlier secret, in each Cluster that uses the object: the annotations
// of its Machines, and the specs and annotations of their bootstrap configs and infrastructure machines.
func (p *planner) clones(ctx context.Context) (clones []map[string]any, unread error) {
	users, unread := usersOf(ctx, p.client, p.Object)
	for cluster := range sets.New(users.clusters...).Insert(p.clusters...) {
		var machines clusterv1.MachineList
		ofCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}
		unread = cmp.Or(unread, p.client.List(ctx, &machines, client.InNamespace(cluster.Namespace), ofCluster))
		for _, machine := range machines.Items {
			clones = append(clones, annotationsOf(&machine))
			for _, ref := range []capi.Ref{machine.Spec.Bootstrap.ConfigRef, machine.Spec.InfrastructureRef} {
				if !ref.IsDefined() {
					continue
				}
				if clone, err := timeline.Get(ctx, p.client, cluster.Namespace, ref); err == nil {
					// Each value costs a slow hash, and these differ for every Machine.
					unstructured.RemoveNestedField(clone.Object, "spec", "providerID")
					unstructured.RemoveNestedField(clone.Object, "spec", "instanceID")
					clones = append(clones, kindAndSpec(clone), annotationsOf(clone))
				} else if !timeline.IsGone(err) {
					unread = cmp.Or(unread, err)
				}
			}
		}
	}
	return clones, unread
}

func kindAndSpec(object *unstructured.Unstructured) map[string]any {
	return map[string]any{"kind": object.GetKind(), "spec": object.Object["spec"]}
}

func annotationsOf(object metav1.Object) map[string]any {
	annotated := capi.New(capi.Machine)
	annotated.SetAnnotations(object.GetAnnotations())
	return annotated.Object
}
