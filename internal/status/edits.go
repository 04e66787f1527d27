package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

// editedSince notes the Machines that were made from other content than their template has now. Cluster API calls them up to date.
func (j *clusterJudge) editedSince(
	ctx context.Context, owner *unstructured.Unstructured, templates []*unstructured.Unstructured, machines []clusterv1.Machine,
) (notes []string) {
	for _, template := range templates {
		if template.GetGeneration() <= 1 || capi.TopologyOwned(template) {
			continue
		}
		object := j.historyOf(ctx, template)
		if object.Err != nil {
			j.cannotSee("which Machines were made before " + object.Short() + " was edited: it has no history")
			continue
		}
		older := slices.DeleteFunc(slices.Clone(machines), func(machine clusterv1.Machine) bool {
			isOutdated := meta.IsStatusConditionFalse(machine.Status.Conditions, clusterv1.MachineUpToDateCondition)
			return machine.DeletionTimestamp != nil || isOutdated || !differsFrom(object, machine.CreationTimestamp.Time)
		})
		if len(older) > 0 {
			notes = append(notes, fmt.Sprintf("%s made before %s was last edited, in its revision %d. To replace: %s",
				text.Count(len(older), "Machine"), object.Short(), object.Newest(), undo.RollCommand(owner, older)))
		}
	}
	return notes
}

func (j *clusterJudge) historyOf(ctx context.Context, object *unstructured.Unstructured) *timeline.Object {
	return timeline.Open(fleet.InRecordedVersion(ctx, j.client, object))
}

// differsFrom reports whether an object had other content at a time.
func differsFrom(object *timeline.Object, t time.Time) bool {
	then, err := object.RevisionAt(t)
	if err != nil {
		return len(object.History.Revisions) > 1 && t.Before(object.History.Revisions[0].Time)
	}
	difference, err := object.History.Between(then, object.Newest())
	return err != nil || len(difference.Changes) > 0
}
