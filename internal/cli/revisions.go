package cli

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/timeline"
)

// revision is an entry of a history as -o json prints it.
type revision struct {
	Kind        string         `json:"kind"`
	Namespace   string         `json:"namespace"`
	Name        string         `json:"name"`
	Revision    int64          `json:"revision"`
	Time        time.Time      `json:"time,omitzero"`
	User        string         `json:"user,omitempty"`
	Manager     string         `json:"manager,omitempty"`
	Cause       string         `json:"cause,omitempty"`
	Effect      history.Effect `json:"effect"`
	Unobserved  bool           `json:"unobserved,omitempty"`
	Changes     []change       `json:"changes,omitempty"`
	AlsoChanged []string       `json:"alsoChanged,omitempty"`
	// Cluster is set in the history of a cluster or of a fleet. An object that clusters share has the first.
	Cluster string `json:"cluster,omitempty"`
	// CausedBy is the change that led the topology controller to make this one. Cause is then that one's.
	CausedBy *cause `json:"causedBy,omitempty"`
	// ValuesLost says that the revision cannot be rebuilt.
	ValuesLost bool `json:"valuesLost,omitempty"`
	// Fields are all the tracked ones, and are given for a single revision.
	Fields json.RawMessage `json:"fields,omitempty"`

	source *timeline.Revision
}

type cause struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
	User     string `json:"user,omitempty"`
}

type change struct {
	Field string `json:"field"`
	history.Change
}

func revisionOf(e *timeline.Revision, cluster string) revision {
	r := revision{
		Kind: e.Object.GetKind(), Namespace: e.Object.GetNamespace(), Name: e.Object.GetName(), Cluster: cluster, source: e,
		Revision: e.Revision, Time: e.Time, User: e.User, Manager: e.Manager, Cause: e.Cause,
		Effect: e.Effect, Unobserved: e.Unobserved, AlsoChanged: e.AlsoChanged, ValuesLost: e.Lost,
	}
	for _, c := range e.Changes {
		c.From, c.To = masked(nil, c.From), masked(c.From, c.To)
		c.Path = slices.Clone(c.Path)
		for i, name := range c.Path {
			c.Path[i] = secrets.Mask("", name) // A list's item can go by a secret.
		}
		r.Changes = append(r.Changes, change{c.Field(), c})
	}
	if by := e.CausedBy; by != nil {
		r.CausedBy, r.Cause = &cause{by.Object.GetKind(), by.Object.GetName(), by.Revision, by.User}, cmp.Or(r.Cause, by.Cause)
	}
	return r
}
