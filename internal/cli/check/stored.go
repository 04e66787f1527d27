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
)

// storedTemplate is a template of the input before and after it is applied.
type storedTemplate struct {
	once sync.Once
	// before is nil if the template is new, or cannot be read.
	before, after *unstructured.Unstructured
}

// stored works out what Cluster API will read once a template is applied. Its
// defaults matter: a class's patches see them, and its copies keep them.
func (n *namespace) stored(ctx context.Context, in *inputObject) *storedTemplate {
	t := &in.stored
	t.once.Do(func() {
		if live := capi.New(in.GroupVersionKind()); n.probeIn == n.name && n.Client.Get(ctx, client.ObjectKeyFromObject(in), live) == nil {
			t.before = live
		}
		t.after = applied(ctx, in.Unstructured, t.before)
		defaulting.Default(t.after.Object, n.schemaOf(ctx, in.GroupVersionKind()))
	})
	return t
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
