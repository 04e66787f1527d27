package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// inputObject is an object of the input. It is in v1beta2 if it is one of Cluster API's.
type inputObject struct {
	*unstructured.Unstructured
	document *manifest.Document
	key      graph.Key
	// isPlaceholder is set for a template that a class completes. Its clones are not judged alone.
	isPlaceholder bool

	// These are set for an object that is judged. Update is only for one that is live.
	versions
	update apply.Update
	// estimate is, for a Cluster or a class, what after was before the dry run.
	estimate *unstructured.Unstructured
}

// isJudged reports whether the object is dry-run and planned. Any other matters only if something refers to it.
func (in *inputObject) isJudged() bool { return inClusterAPI(in.key) || in.isPlaceholder }

// inClusterAPI reports whether a kind is one of Cluster API's or, by its group or its name, a provider's.
func inClusterAPI(key graph.Key) bool {
	return manifest.IsClusterAPIGroup(key.Group) || kinds.IsMachineTemplate(key.Kind) || kinds.Preferred(key.GroupKind) != nil
}

// isShared reports whether many Clusters may use the object.
func isShared(key graph.Key) bool {
	return key.GroupKind == graph.ClassKind || kinds.IsTemplate(key.Kind)
}

// isOwner reports whether an object is an owner in the API version that we read.
func isOwner(object *unstructured.Unstructured) bool {
	kind := capi.KindOf(object)
	return kind != nil && (kind.FollowsContract() || kind == kinds.Preferred(kind.GroupKind()))
}

// namespaceKey puts a Namespace in itself, whatever Kustomize or a default would have it be in.
func namespaceKey(name string) graph.Key {
	return graph.Key{GroupKind: capi.Namespace.GroupKind(), Namespace: name, Name: name}
}

func isNamespace(key graph.Key) bool { return key.GroupKind == capi.Namespace.GroupKind() }

// keyOf gives an object that names no namespace the run's.
func (r *Run) keyOf(object *unstructured.Unstructured) graph.Key {
	key := graph.KeyOf(object)
	if isNamespace(key) {
		return namespaceKey(key.Name)
	}
	key.Namespace = cmp.Or(key.Namespace, r.Namespace)
	return key
}

func (c *checker) newInputObject(document *manifest.Document) *inputObject {
	return &inputObject{Unstructured: apply.Content(document.Object), document: document, key: c.keyOf(document.Object)}
}

// add takes in a document of the input, or notes why it cannot be checked.
func (c *checker) add(ctx context.Context, document *manifest.Document) {
	in := c.newInputObject(document)
	switch first := c.input[in.key]; {
	case isNamespace(in.key):
		c.namespaceManifests[in.key.Name] = in
	case inClusterAPI(in.key) && capi.String(document.Object, "sops", "mac") != "":
		c.encrypted.Insert(in.key)
		c.note(uncheckedAt(in.locate(), reasonEncrypted,
			in.key.String()+" was not checked: SOPS has encrypted it. Pipe in what sops decrypt prints"))
	case c.isNotServed(in.key):
		c.note(uncheckedAt(in.locate("kind"), finding.Reason(preflight.KindNotInstalled),
			fmt.Sprintf("%s was not checked: the API server has no such kind in the group %q", in.key, in.key.Group)))
	default:
		if field, err := c.normalise(ctx, in); err != nil {
			unreadable := invalidAt(in.locate(splitPath(field)...), reasonUnreadable, in.key.String()+": "+err.Error())
			c.note(variablesOr(unsubstituted(in, err.Error(), field), unreadable)...)
		} else if first == nil {
			c.input[in.key] = in
		} else if inClusterAPI(in.key) && !reflect.DeepEqual(first.Object, in.Object) {
			c.note(invalidAt(in.locate(), "Duplicate",
				fmt.Sprintf("%s is given twice with different content; the other is at %s", in.key, first.locate())))
		}
	}
}

// addDeleted takes in a document that the input no longer has. Only its name matters.
func (c *checker) addDeleted(document *manifest.Document) {
	in := c.newInputObject(document)
	if isNamespace(in.key) {
		c.deletedNamespaces.Insert(in.key.Name)
		return
	}
	in.SetNamespace(in.key.Namespace)
	c.deleted[in.key] = in
	if !in.isJudged() {
		c.skip(report.SkippedKind, in.key.Kind)
	}
}

// isNotServed keeps an object with a typo in its kind or group from passing as an unrelated one.
func (c *checker) isNotServed(key graph.Key) bool {
	hasOwnerKind := slices.ContainsFunc(kinds.All(), func(known *kinds.Kind) bool { return known.Kind == key.Kind })
	if convert.Knows(key.GroupKind) || kinds.IsTemplate(key.Kind) || !inClusterAPI(key) && !hasOwnerKind {
		return false
	}
	_, err := c.Client.RESTMapper().RESTMapping(key.GroupKind)
	return meta.IsNoMatchError(err)
}

// normalise gives an object its namespace and API version, or says what is wrong with it, and in which field.
func (c *checker) normalise(ctx context.Context, in *inputObject) (field string, _ error) {
	if !inClusterAPI(in.key) {
		in.SetNamespace(in.key.Namespace)
		return "", nil
	}
	err := convert.Validate(in.Unstructured)
	in.SetNamespace(in.key.Namespace) // Not before, or it would hide a namespace of the wrong type.
	var mistyped *convert.TypeError
	switch {
	case errors.As(err, &mistyped):
		return mistyped.Field, err
	case err != nil:
		return "", err
	case validation.IsDNS1123Subdomain(in.key.Name) != nil:
		return "metadata.name", fmt.Errorf("%q is not a valid name", in.key.Name)
	case validation.IsDNS1123Label(in.key.Namespace) != nil:
		return "metadata.namespace", fmt.Errorf("%q is not a valid namespace", in.key.Namespace)
	case c.Strict && in.key.Namespace != c.Namespace:
		return "metadata.namespace", fmt.Errorf("its namespace %q is not %q, which --namespace gives", in.key.Namespace, c.Namespace)
	case !convert.Knows(in.key.GroupKind):
		return "", nil
	}
	converted, err := convert.To(ctx, in.Unstructured, clusterv1.GroupVersion.Version)
	if err == nil {
		in.Unstructured = apply.Content(converted)
	}
	return "", err
}
