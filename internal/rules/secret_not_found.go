package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// SecretNotFound is a new reference to a Secret that does not exist, and that nothing in the change makes.
const SecretNotFound finding.Reason = "SecretNotFound"

func init() { define(rule{reason: SecretNotFound, find: secretNotFound, readsSecrets: true}) }

func secretNotFound(ctx context.Context, s *subject) (findings []finding.Finding, errs error) {
	// A class's patches and a Cluster's variables are judged by what they render.
	isRendered := s.key.GroupKind == graph.ClassKind || s.key.GroupKind == graph.ClusterKind
	if !s.after.Changes(s.key) || !strings.HasSuffix(s.key.Group, graph.ClusterKind.Group) || isRendered {
		return nil, nil
	}
	refs := secretRefs("spec", s.object.Object["spec"])
	if len(refs) == 0 {
		return nil, nil
	}
	stored, errStored := s.stored(ctx)
	classes, errClasses := s.after.Referrers(ctx, graph.ClassKind, s.key)
	if err := errors.Join(errStored, errClasses); err != nil || len(classes) > 0 {
		return nil, err // A class's template may hold a placeholder that a patch replaces.
	}
	seen := sets.New[string]()
	for _, ref := range secretRefs("spec", graph.ValueAt[any](stored, "spec")) {
		seen.Insert(ref.name)
	}
	for _, ref := range refs {
		if seen.Has(ref.name) || s.isPromised(ref.name) {
			continue
		}
		seen.Insert(ref.name)
		secret, err := s.after.Get(ctx, graph.Key{GroupKind: graph.SecretKind, Namespace: s.key.Namespace, Name: ref.name})
		if errs = errors.Join(errs, err); err == nil && secret == nil {
			findings = append(findings, finding.Finding{
				Severity: finding.Warning, Field: ref.field,
				Message: fmt.Sprintf("%s needs Secret %s, which does not exist: no Machine starts until it does. Create it, or correct the name",
					s.key, ref.name),
			})
		}
	}
	return findings, errs
}

type secretRef struct {
	field kinds.Path
	name  string
}

// secretRefs goes by the names of fields, which other bootstrap providers have taken over from kubeadm's.
func secretRefs(path kinds.Path, value any) (refs []secretRef) {
	switch value := value.(type) {
	case map[string]any:
		for _, field := range []kinds.Path{"contentFrom.secret.name", "passwdFrom.secret.name", "dataSecretName"} {
			if name, _ := field.In(value).(string); name != "" {
				refs = append(refs, secretRef{path.Child(field), name})
			}
		}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			refs = append(refs, secretRefs(path.Child(kinds.Path(name)), value[name])...)
		}
	case []any:
		for i := range value {
			refs = append(refs, secretRefs(item(path, i), value[i])...)
		}
	}
	return refs
}

// isPromised reports whether a controller will make a Secret.
func (s *subject) isPromised(name string) bool {
	if s.promisedSecrets == nil {
		s.promisedSecrets = sets.New[graph.Key]()
		for _, key := range s.changed {
			for _, name := range secretsMadeFor(cmp.Or(s.after.Written(key), &unstructured.Unstructured{})) {
				s.promisedSecrets.Insert(graph.Key{GroupKind: graph.SecretKind, Namespace: key.Namespace, Name: name})
			}
		}
	}
	isPromised := s.promisedSecrets.Has(graph.Key{GroupKind: graph.SecretKind, Namespace: s.key.Namespace, Name: name})
	return isPromised || strings.HasSuffix(name, "-azure-json") // Azure's provider makes one for each cluster, template and machine.
}

// secretsMadeFor names the Secrets that an object stands for.
func secretsMadeFor(object *unstructured.Unstructured) (names []string) {
	switch object.GetKind() {
	case "ExternalSecret":
		return []string{cmp.Or(graph.ValueAt[string](object, "spec.target.name"), object.GetName())}
	case "SealedSecret", "OnePasswordItem":
		return []string{object.GetName()}
	case "Certificate":
		return []string{graph.ValueAt[string](object, "spec.secretName")}
	case "VaultStaticSecret", "VaultDynamicSecret", "VaultPKISecret":
		return []string{graph.ValueAt[string](object, "spec.destination.name")}
	case "SopsSecret":
		for _, template := range graph.ItemsAt(object, "spec.secretTemplates") {
			names = append(names, graph.ValueAt[string](template, "name"))
		}
	case graph.ClusterKind.Kind:
		for _, purpose := range []string{"ca", "etcd", "kubeconfig", "proxy", "sa"} {
			names = append(names, object.GetName()+"-"+purpose)
		}
	}
	return names
}

// SecretNames are those of the Secrets that an object refers to, each once. It takes nil.
func SecretNames(object *unstructured.Unstructured) (names []string) {
	for _, ref := range secretRefs("spec", graph.ValueAt[any](object, "spec")) {
		if !slices.Contains(names, ref.name) {
			names = append(names, ref.name)
		}
	}
	return names
}
