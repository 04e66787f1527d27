package history

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/capiguard/capiguard/internal/secrets"
)

// The annotations that hold a history.
const (
	// RevisionAnnotation is the number of the newest revision.
	RevisionAnnotation = "capiguard.io/revision"
	// Annotation is a [History], as one line of JSON.
	Annotation = "capiguard.io/history"
	// BootstrapAnnotation holds a part of a history in an earlier format. [Read] opens it, and [Record] folds it into [Annotation].
	BootstrapAnnotation = "capiguard.io/bootstrap-history"
	// CauseAnnotation gives a revision its cause, if it changes in the same write.
	CauseAnnotation = "kubernetes.io/change-cause"
)

// MaxRevisions is the most revisions that a history can hold.
const MaxRevisions = 256

const (
	// format is the one that is written. released.go reads the earlier ones.
	format = 3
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
	// Version is that of the format. [Read] gives a history of an earlier one in the present one.
	Version int `json:"v"`
	// Generation is the object's when the newest revision was recorded. While it
	// still is, no change has got past the webhook. The webhook's match
	// condition expects it right after the version.
	Generation int64 `json:"generation,omitempty"`
	// APIVersion is the version in which the fields are written.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Name tells an object that was moved from one that was copied.
	Name string `json:"name"`
	// Managed is set for a control plane that has no Machines, whose whole spec is tracked.
	Managed bool `json:"managed,omitempty"`
	// Current is the tracked fields of the newest revision, with a stand-in for each secret.
	Current json.RawMessage `json:"current,omitempty"`
	// Digest is stored in place of Current for a large object, whose revisions are rebuilt from the object itself.
	Digest string `json:"digest,omitempty"`
	// RolloutAfter is spec.rollout.after, which makes a revision and is not kept.
	RolloutAfter string `json:"rolloutAfter,omitempty"`
	// Salt goes into every seal: the slow hash that is stored in place of a secret.
	Salt string `json:"salt,omitempty"`
	// Seal covers all the secrets of the newest revision, so that one hash confirms that none has changed.
	Seal string `json:"seal,omitempty"`
	// Seals are those of the newest revision's secrets, if Digest is stored in place of Current.
	Seals []string `json:"seals,omitempty"`
	// Plain must not be shown.
	Plain []PlainValue `json:"plain,omitempty"`
	// Revisions are numbered without gaps, the newest first.
	Revisions []Entry `json:"revisions"`

	// rawRevisions are Revisions as JSON. They are written back as they were
	// read, so that the fields that a later release has added survive.
	rawRevisions []json.RawMessage
	// sealByDigest has the seals that are known for the object's secrets, and sealed the digests that Seal covers.
	sealByDigest map[string]string
	sealed       []string
	// values are the secrets that a reader has found so far.
	values secrets.Values
	// migrated says that the history was stored in an earlier format.
	migrated bool
	// missed is a change to the bootstrap configuration that only the digests of an earlier format show.
	missed Difference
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
	// AlsoChanged names spec.rollout.after and the parts of an inline bootstrap configuration, if those changed.
	AlsoChanged []string `json:"alsoChanged,omitempty"`
	// Prior is the JSON merge patch from this revision to the one before.
	Prior json.RawMessage `json:"prior,omitempty"`
	// PriorLost says that there is no such patch, so that no earlier revision can be rebuilt.
	PriorLost bool `json:"priorLost,omitempty"`
	// BootstrapLost says that this revision's inline bootstrap configuration was not recorded.
	BootstrapLost bool `json:"bootstrapLost,omitempty"`
	// PriorAPIVersion is set if the revisions before this one are written in
	// another API version, whose fields may not be those of the present one.
	PriorAPIVersion string `json:"priorAPIVersion,omitempty"`
}
