package undo

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fields"
)

// isController reports whether a field manager is that of the object's own controller, which is who writes its status.
func isController(object metav1.Object, manager string) bool {
	return !strings.HasPrefix(manager, "kubectl") && slices.ContainsFunc(object.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == manager && e.Subresource == "status"
	})
}

// chooseInReconciled takes back, field by field, what people have changed in an object whose controller writes to its spec too.
// What that controller or the topology controller wrote stays: it may be the only record of a network that exists.
func (p *planner) chooseInReconciled(ctx context.Context) error {
	stateAt := func(revision int64) (state map[string]any) {
		recorded, _ := p.history.At(revision) // The difference has been read across it.
		_ = utiljson.Unmarshal(recorded, &state)
		return state
	}
	now, then, result := stateAt(p.From), stateAt(p.To), stateAt(p.From)
	// kept has the controller behind each field that stays.
	type keptField struct {
		path []string
		by   string
	}
	var kept []keptField
	for _, entry := range p.undone {
		for _, leaf := range fields.Leaves(stateAt(entry.Revision), stateAt(entry.Revision-1), nil) {
			change := history.Change{Path: leaf.Path, To: encode(leaf.To)}
			later := slices.IndexFunc(kept, func(k keptField) bool { return overlap(k.path, leaf.Path) })
			isAsThen := bytes.Equal(valueAt(now, leaf.Path...), valueAt(then, leaf.Path...))
			switch by := p.controllerBehind(entry, leaf.Path); {
			case by != "":
				if kept = append(kept, keptField{leaf.Path, by}); later < 0 && !isAsThen {
					p.leftOut = append(p.leftOut, fmt.Sprintf("%s stays as it is: the controller %s wrote it", change.Field(), by))
					if by != capi.TopologyManager {
						p.byProvider = append(p.byProvider, change.Field())
					}
				}
			case later >= 0 && (isAsThen || kept[later].by == capi.TopologyManager):
			case later >= 0:
				p.lose("%s%sthe controller %s has written to it since", change.Field(), notRestored, kept[later].by)
			case entry.Unobserved && leaf.From == nil:
				p.lose("%s%sit was removed while capiguard was not called, perhaps by a controller", change.Field(), notRestored)
			default:
				if err := change.Apply(result); err != nil {
					return err
				}
			}
		}
	}
	p.Unrestorable = slices.Compact(slices.Sorted(slices.Values(p.Unrestorable)))

	p.difference.Changes = nil
	for _, leaf := range fields.Leaves(now, result, nil) {
		change := history.Change{Path: leaf.Path, From: encode(leaf.From), To: encode(leaf.To), Effect: history.InPlace}
		if p.kind.Rolls(leaf.Path, result) {
			change.Effect = history.Rollout
		}
		p.difference.Changes = append(p.difference.Changes, change)
	}
	p.Changes = slices.DeleteFunc(p.revealedChanges(ctx), func(change history.Change) bool {
		return p.kind.KubernetesVersion.Covers(change.Path) && p.keepVersion(ctx, p.kind.KubernetesVersion, unquoted(change.To))
	})
	return nil
}

// withControllersFields gives another state of the object what its controller has written to the live one.
func (p *planner) withControllersFields(other *unstructured.Unstructured) *unstructured.Unstructured {
	for _, leaf := range fields.Leaves(other.Object, p.Object.Object, nil) {
		if p.controllerBehind(history.Entry{}, leaf.Path) != "" {
			other = with(other, history.Change{Path: leaf.Path, To: encode(leaf.To)})
		}
	}
	return other
}

// controllerBehind names the controller that changed a field in a revision, or is "" if a person or an applier did.
func (p *planner) controllerBehind(entry history.Entry, path []string) string {
	managers := []string{entry.Manager}
	if entry.Manager == "" { // The write was not seen, or it only removed fields.
		if capi.IsController(entry.User) {
			return entry.User
		}
		for _, held := range p.Object.GetManagedFields() {
			if capi.Holds(held, path...) {
				managers = append(managers, held.Manager)
			}
		}
	}
	for _, manager := range managers {
		if manager == capi.TopologyManager || isController(p.Object, manager) {
			return manager
		}
	}
	return ""
}

// overlap reports whether one of two paths leads through the other.
func overlap(a, b []string) bool {
	shared := min(len(a), len(b))
	return slices.Equal(a[:shared], b[:shared])
}
