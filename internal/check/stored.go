package check

import (
	"context"
	"sync"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// versions are an object before and after it is applied.
type versions struct {
	// before is nil if the object is new, or if readErr says why it is not known.
	before, after *unstructured.Unstructured
	readErr       error
	// defaultsErr is why Cluster API's defaulter refused the object. After then lacks the defaults.
	defaultsErr error
}

func (v versions) isNew() bool { return v.before == nil && v.readErr == nil }

// versionsOf works out what Cluster API will read once an object is applied. The
// defaults of a template matter too: a class's patches see them, and its copies keep them.
func (n *namespace) versionsOf(ctx context.Context, written *unstructured.Unstructured) (v versions) {
	v.before, v.readErr = n.stored(ctx, written)
	v.after = n.applied(ctx, written, v.before)
	n.addSources(v.before, written)
	if defaulted, err := withDefaults(ctx, v.after, v.before); err != nil {
		v.defaultsErr = err
	} else if defaulted != nil {
		v.after = defaulted
	} else {
		defaulting.Default(v.after.Object, n.schemaOf(ctx, written.GroupVersionKind()))
	}
	return v
}

// stored returns the live object that has the name and the API version of another, or nil.
func (n *namespace) stored(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	key := client.ObjectKeyFromObject(like)
	if namespaced, err := n.Client.IsObjectNamespaced(like); err == nil && !namespaced {
		key.Namespace = ""
	}
	switch {
	case key.Namespace != "" && n.probeIn != n.name:
		return nil, nil
	case like.GroupVersionKind() == capi.Cluster:
		return n.liveClusters[key.Name], n.clustersErr
	case isOwner(like) && kinds.Of(like.GroupVersionKind()) == kinds.Preferred(like.GroupVersionKind().GroupKind()):
		return n.liveOwners[capi.RefTo(like)], n.ownersErr
	}
	live := capi.New(like.GroupVersionKind())
	if err := n.Client.Get(ctx, key, live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// schemaOf is nil for a kind whose CRD cannot be read. The probe of its clone says why.
func (w *world) schemaOf(ctx context.Context, kind schema.GroupVersionKind) *structuralschema.Structural {
	load, _ := w.schemas.LoadOrStore(kind, sync.OnceValue(func() *structuralschema.Structural {
		crd, err := capi.GetCRD(ctx, w.Client, kind.GroupKind())
		if err != nil {
			return nil
		}
		structural, _ := capi.Schema(crd, kind.Version)
		return structural
	}))
	return load.(func() *structuralschema.Structural)()
}
