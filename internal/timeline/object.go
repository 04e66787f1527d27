// Package timeline puts the histories of a cluster's objects together, for history, diff and undo.
package timeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// Refusal is a request that cannot or should not be met.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Refuse returns a Refusal.
func Refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// Explain words an error of the API server. For a missing right, it gives the rule to grant.
func Explain(err error) string {
	_, why := preflight.Explain(err)
	return why
}

// Object is an object with its history. A deleted one has a seal in place of each secret.
type Object struct {
	*unstructured.Unstructured
	// History is nil if Err says why there is none.
	History *history.History
	Err     error
	// Deleted is nil unless a tombstone tells of its deletion. Earlier is the deleted object that had its name before, or nil.
	Deleted *Deletion
	Earlier *Object
}

// Open reads an object's history, or says in plain words why it cannot.
func Open(object *unstructured.Unstructured) *Object { return open(object, history.Read) }

func open(object *unstructured.Unstructured, read func([]byte) (*history.History, error)) *Object {
	o := &Object{Unstructured: object}
	encoded, _ := object.MarshalJSON() // It was decoded from JSON.
	h, err := read(encoded)
	switch name := capi.Short(object); {
	case err == nil:
		o.History = h
	case errors.Is(err, history.ErrUnreadable):
		o.Err = fmt.Errorf("%s: %w; capiguard's server starts a new one at the object's next write", name, err)
	case errors.Is(err, history.ErrNewerFormat):
		o.Err = fmt.Errorf("%s: %w; upgrade this plugin", name, err)
	case !errors.Is(err, history.ErrNone):
		o.Err = err
	case o.Kind().IsPart(object.GetOwnerReferences()):
		o.Err = Refuse("%s has no history of its own: name its %s", name, o.Kind().PartOf.Kind)
	case capi.TopologyOwned(object) && kinds.IsTemplate(object.GetKind()):
		o.Err = Refuse("%s has no history of its own: it is a copy of a class's template, so name cluster/%s", name,
			object.GetLabels()[clusterv1.ClusterNameLabel])
	case object.GetAnnotations()[history.RevisionAnnotation] != "":
		o.Err = Refuse("%s has no history, only a revision number: the object is too large for one", name)
	default:
		o.Err = Refuse("%s has no history yet: capiguard's server starts one at the object's next write", name)
	}
	return o
}

// Kind describes what the object's history tracks.
func (o *Object) Kind() *kinds.Kind { return kinds.WithHistoryOf(o.GroupVersionKind(), o.Object) }

// Short names the object as one types it.
func (o *Object) Short() string { return capi.Short(o.Unstructured) }

// Newest is the number of the present revision.
func (o *Object) Newest() int64 { return o.History.Revisions[0].Revision }

// EndOf is when a revision was replaced. It is now for the newest, and if that is not known.
func (o *Object) EndOf(revision int64) time.Time {
	next, _ := o.History.Entry(revision + 1)
	return cmp.Or(next.Time, time.Now())
}

// FieldsAt are the fields of a revision, with its inline bootstrap configuration if withBootstrap and that was recorded.
func (o *Object) FieldsAt(revision int64, withBootstrap bool) (json.RawMessage, error) {
	fields, err := o.History.At(revision)
	if errors.Is(err, history.ErrLost) {
		return nil, Refuse("%s: %v", o.Short(), err)
	} else if err != nil || withBootstrap {
		return fields, err
	}
	var decoded map[string]any
	err = utiljson.Unmarshal(fields, &decoded)
	for _, path := range o.Kind().With(kinds.Secret) {
		unstructured.RemoveNestedField(decoded, path.Names()...)
	}
	fields, _ = json.Marshal(decoded) // It was decoded from JSON.
	return fields, err
}

// Fields are those that a history keeps of an object as it is, with no secret.
func Fields(object *unstructured.Unstructured) (json.RawMessage, error) {
	encoded, _ := object.MarshalJSON() // It was decoded from JSON.
	return history.Fields(encoded)
}

// Get reads a live object, in the version in which its history is written. It needs no right to read CRDs.
func Get(ctx context.Context, c client.Client, namespace string, ref capi.Ref) (*unstructured.Unstructured, error) {
	var versions []string
	if convert.Knows(ref.GroupKind()) {
		versions = []string{capi.Cluster.Version}
	} else if owner := kinds.Preferred(ref.GroupKind()); owner != nil {
		versions = []string{owner.Version}
	}
	mapping, err := c.RESTMapper().RESTMapping(ref.GroupKind(), versions...)
	if err != nil {
		return nil, err
	}
	object, key := capi.New(mapping.GroupVersionKind), client.ObjectKey{Namespace: namespace, Name: ref.Name}
	if err := c.Get(ctx, key, object); err != nil {
		return nil, err
	}
	return fleet.InRecordedVersion(ctx, c, object), nil
}

// IsGone reports whether the error of [Get] says that there is no such object.
func IsGone(err error) bool { return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) }
