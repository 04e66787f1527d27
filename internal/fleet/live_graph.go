package fleet

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Objects serves the consistency rules from the API server. It lists a kind at
// most once in each namespace, so it suits one command of the plugin.
func Objects(reader client.Reader) graph.Reader {
	live := liveGraph{reader}
	return listedGraph{graph.Indexed(live), live}
}

type listedGraph struct {
	graph.Reader
	live liveGraph
}

// Referrers spares the question about one Cluster a list of its whole namespace.
func (l listedGraph) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	if labelOn(kind, target) != "" {
		return l.live.Referrers(ctx, kind, target)
	}
	return l.Reader.Referrers(ctx, kind, target)
}

// labelOn is the label in which each object of a kind that refers to target has its name, or "".
func labelOn(kind schema.GroupKind, target graph.Key) string {
	switch owner := kinds.Preferred(target.GroupKind); {
	// Cluster API's defaulters set it on each of its kinds that names a Cluster.
	case target.GroupKind == graph.ClusterKind && kind.Group == target.Group && kind != graph.ClassKind:
		return clusterv1.ClusterNameLabel
	case owner != nil && kind == graph.MachineKind:
		return owner.MachineLabel
	default:
		return ""
	}
}

type liveGraph struct{ reader client.Reader }

func (l liveGraph) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	options := []client.ListOption{client.InNamespace(target.Namespace)}
	if label := labelOn(kind, target); label != "" {
		options = append(options, client.MatchingLabels{label: format.MustFormatValue(target.Name)})
	}
	objects, err := l.list(ctx, kind, options...)
	return onlyReferrers(objects, target), err
}

func onlyReferrers(objects []*unstructured.Unstructured, target graph.Key) []*unstructured.Unstructured {
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		return object == nil || !slices.Contains(graph.Targets(object), target)
	})
}

func (l liveGraph) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	kind, err := l.versionOf(ctx, key.GroupKind)
	if err != nil {
		return nil, ignoreAbsence(err)
	}
	object := capi.New(kind)
	into := client.Object(object)
	if key.GroupKind == graph.SecretKind { // Its content is never asked for.
		into = capi.Metadata(kind)
		object.SetNamespace(key.Namespace)
		object.SetName(key.Name)
	}
	if err := l.reader.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: key.Name}, into); err != nil {
		return nil, ignoreAbsence(err)
	}
	return object, nil
}

func (l liveGraph) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	return l.list(ctx, kind, client.InNamespace(namespace))
}

func (l liveGraph) list(ctx context.Context, kind schema.GroupKind, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	versioned, err := l.versionOf(ctx, kind)
	if err != nil {
		return nil, ignoreAbsence(err)
	}
	list := capi.NewList(versioned)
	err = l.reader.List(ctx, list, options...)
	var objects []*unstructured.Unstructured
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, ignoreAbsence(err)
}

// versionOf adds the API version in which the rules read a kind.
func (l liveGraph) versionOf(ctx context.Context, kind schema.GroupKind) (schema.GroupVersionKind, error) {
	if fixed := fixedVersionOf(kind); fixed.Version != "" {
		return fixed, nil
	}
	return capi.ContractKind(ctx, l.reader, kind)
}

// fixedVersionOf leaves the version empty for a provider's kind, whose CRD tells it.
func fixedVersionOf(kind schema.GroupKind) schema.GroupVersionKind {
	if owner := kinds.Preferred(kind); owner != nil {
		return owner.GroupVersionKind
	}
	return kind.WithVersion(map[string]string{corev1.GroupName: "v1", capi.Cluster.Group: capi.Cluster.Version}[kind.Group])
}

// ignoreAbsence drops an error that says that an object, or its whole kind, is not there.
func ignoreAbsence(err error) error {
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) || errors.Is(err, capi.ErrNotInstalled) {
		return nil
	}
	return err
}
