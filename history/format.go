package history

import (
	"encoding/json"
	"errors"
	"time"
)

// The annotations that hold a history.
const (
	// RevisionAnnotation is the number of the newest revision.
	RevisionAnnotation = "capiguard.io/revision"
	// Annotation is a [History], as one line of JSON.
	Annotation = "capiguard.io/history"
	// BootstrapAnnotation has the earlier values of an owner's inline bootstrap configuration. See [ReadWhole].
	BootstrapAnnotation = "capiguard.io/bootstrap-history"
	// CauseAnnotation gives a revision its cause, if it changes in the same write.
	CauseAnnotation = "kubernetes.io/change-cause"
)

// MaxRevisions is the most revisions that a history can hold.
const MaxRevisions = 256

const (
	// Owners keep the format that every release reads. The other kinds have keyed lists and digests.
	ownerFormat, contentFormat = 1, 2
	// maxCurrent is the size from which a history does without a copy of the present values.
	maxCurrent = 8 << 10
	// maxRevision is the largest number that every JSON reader keeps exact.
	maxRevision = 1<<53 - 1
)

// Why [Read] found no history to return.
var (
	ErrNone        = errors.New("the object has no history")
	ErrUnreadable  = errors.New("the history is unreadable")
	ErrNewerFormat = errors.New("the history was written by a newer capiguard")
)

// ErrLost says that a revision is listed, but that its values cannot be rebuilt.
var ErrLost = errors.New("its values are lost")

// Effect is what a change does to Machines that exist.
type Effect string

// The effects of a revision.
const (
	// Initial marks the first state on record.
	Initial Effect = "Initial"
	// InPlace changes replace no Machine.
	InPlace Effect = "InPlace"
	// Rollout changes make the Machines out of date.
	Rollout Effect = "Rollout"
	// NewMachinesOnly changes reach only the Machines that are made afterwards.
	// But where a ClusterClass uses a template, an edit of that rolls its Clusters.
	NewMachinesOnly Effect = "NewMachinesOnly"
	// Topology changes reach Machines through the topology controller. The owners' revisions show how.
	Topology Effect = "Topology"
)

// History is the content of [Annotation].
type History struct {
	// Version is the version of the format.
	Version int `json:"v"`
	// Generation is the object's when the newest revision was recorded. While it
	// still is, no change has got past the webhook. The webhook's match
	// condition expects it right after the version.
	Generation int64 `json:"generation,omitempty"`
	// APIVersion is the version in which the fields are written.
	APIVersion string `json:"apiVersion"`
	// Kind is empty for a MachineDeployment and a KubeadmControlPlane, which APIVersion implies.
	Kind string `json:"kind,omitempty"`
	// Name tells an object that was moved from one that was copied.
	Name string `json:"name"`
	// Current is the tracked fields of the newest revision.
	Current json.RawMessage `json:"current,omitempty"`
	// Digest is stored in place of Current for a large object, whose revisions are rebuilt from the object itself.
	Digest string `json:"digest,omitempty"`
	// Marks stand for the fields that make a revision but are not kept.
	Marks Marks `json:"marks,omitzero"`
	// Digests stand for the fields of other kinds that can hold secrets, by path.
	Digests map[string]string `json:"digests,omitempty"`
	// Revisions are numbered without gaps, the newest first.
	Revisions []Entry `json:"revisions"`

	// rawRevisions are Revisions as JSON. They are written back as they were
	// read, so that the fields that a later release has added survive.
	rawRevisions []json.RawMessage
}

// Marks are enough to notice a change to a field that cannot be restored.
type Marks struct {
	// RolloutAfter is spec.rollout.after.
	RolloutAfter string `json:"rolloutAfter,omitempty"`
	// Kubeadm is a digest of a control plane's kubeadmConfigSpec, which can hold secrets.
	Kubeadm string `json:"kubeadm,omitempty"`
	// KubeadmRollout is a digest of the part of it that replaces Machines.
	KubeadmRollout string `json:"kubeadmRollout,omitempty"`
}

// Entry is one revision.
type Entry struct {
	Revision int64 `json:"revision"`
	// Time is when the revision was recorded. It is zero for the state in which
	// an object was found when its history began, and for an unobserved change
	// that only a reader has noticed so far.
	Time time.Time `json:"time,omitzero"`
	// FoundAt is when we first saw a state whose Time we do not know.
	FoundAt time.Time `json:"foundAt,omitzero"`
	// User and Manager are the writer and its field manager, if we saw the write.
	User    string `json:"user,omitempty"`
	Manager string `json:"manager,omitempty"`
	Cause   string `json:"cause,omitempty"`
	Effect  Effect `json:"effect"`
	// Unobserved marks a change, or several, made while the webhook was not called.
	Unobserved bool `json:"unobserved,omitempty"`
	// AlsoChanged names the changed fields that Prior does not hold.
	AlsoChanged []string `json:"alsoChanged,omitempty"`
	// Prior is the JSON merge patch from this revision to the one before.
	Prior json.RawMessage `json:"prior,omitempty"`
	// PriorLost says that there is no such patch, so that no earlier revision can be rebuilt.
	PriorLost bool `json:"priorLost,omitempty"`
	// PriorAPIVersion is set if the revisions before this one are written in
	// another API version, whose fields may not be those of the present one.
	PriorAPIVersion string `json:"priorAPIVersion,omitempty"`
}
