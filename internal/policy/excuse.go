package policy

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// Write is the creation or update of an object, with all that can excuse it.
type Write struct {
	// Object is as it would be stored. Old is as it is stored, or nil on creation.
	Object, Old *unstructured.Unstructured
	// Owner is set if Object is a template: it is the owner whose clone is judged.
	Owner *unstructured.Unstructured
	// RunningControlPlane names a control plane that has Machines and refers to the template, if one does.
	RunningControlPlane string
	// Cluster is the owner's, or Object itself, or nil.
	Cluster         *clusterv1.Cluster
	NamespaceLabels map[string]string
	// ServerMode is the server's flag. Empty means Enforce.
	ServerMode Mode
}

// Excuse says why no denial may refuse the write, or returns "".
func (w Write) Excuse() string {
	paused, setting := capi.PausedObject(cmp.Or(w.Owner, w.Object), w.Cluster), w.Setting()
	switch {
	// A forced replace has deleted the old template already.
	case w.Old == nil && w.RunningControlPlane != "":
		return w.RunningControlPlane + " has Machines, and is not reconciled while the template is missing"
	case w.Restores():
		return "this is a restore"
	case w.forcesUndo():
		return "this undo is forced"
	// clusterctl move pauses what it moves, and must be able to finish.
	case paused != "":
		return paused + " is paused"
	case setting.Mode != Enforce:
		return fmt.Sprintf("%s is %s on %s", ModeKey, setting.Mode, setting.Source)
	default:
		return ""
	}
}

// forcesUndo recognises "kubectl capiguard undo --force" by the cause that it
// sets. An annotation for the mode would stay, and soften later writes too.
func (w Write) forcesUndo() bool {
	cause := w.Object.GetAnnotations()[history.CauseAnnotation]
	return w.Old != nil && capi.IsForcedUndo(cause) && cause != w.Old.GetAnnotations()[history.CauseAnnotation]
}

// Restores reports whether the write brings an object back from a backup.
func (w Write) Restores() bool {
	_, restored := w.Object.GetLabels()["velero.io/restore-name"]
	return w.Old == nil && restored
}
