package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// world is the cluster as it will be once the input is applied.
type world struct {
	*Run
	findings []report.Finding
	// schemas holds what schemaOf has read, by kind.
	schemas sync.Map

	mu         sync.Mutex
	namespaces map[string]*namespace
}

func newWorld(r *Run) *world { return &world{Run: r, namespaces: map[string]*namespace{}} }

// inputObject is an object of the input. It is in v1beta2 if it is one of Cluster API's.
type inputObject struct {
	*unstructured.Unstructured
	document *manifest.Document
	stored   storedTemplate
}

// location takes nil, for an object that is not in the input.
func (in *inputObject) location() *manifest.Location {
	if in == nil {
		return nil
	}
	return new(in.document.Location())
}

func (w *world) namespace(name string) *namespace {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.namespaces[name] == nil {
		w.namespaces[name] = &namespace{world: w, name: name, probeIn: name, input: map[capi.Ref]*inputObject{}}
		w.namespaces[name].classWork = classWork{topologies: map[string]*inputObject{}, placeholders: map[capi.Ref]*inputObject{}}
	}
	return w.namespaces[name]
}

func (w *world) sorted() []*namespace {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.namespaces), func(a, b *namespace) int { return cmp.Compare(a.name, b.name) })
}

func (w *world) invalid(at *manifest.Location, reason, message string) {
	w.findings = append(w.findings, report.Finding{Severity: report.Invalid, Reason: reason, Message: message, Location: at})
}

// add takes in a document, unless it has nothing to do with Machines.
func (w *world) add(ctx context.Context, document *manifest.Document) {
	in := &inputObject{Unstructured: asWritten(document.Object), document: document}
	kind := in.GroupVersionKind().GroupKind()
	if kind == capi.Namespace.GroupKind() {
		w.namespace(in.GetName()).namespaceObject = in
		return
	}
	if !convert.Knows(kind) && kinds.Of(in.GroupVersionKind()) == nil && !strings.HasSuffix(kind.Kind, clusterv1.TemplateSuffix) {
		w.noteIfMisspelt(in)
		return
	}
	if path, problem := w.normalise(ctx, in); problem != "" {
		if findings := unsubstituted(in, problem, []string{path}); findings != nil {
			w.findings = append(w.findings, findings...)
		} else {
			w.invalid(in.locateDotted(path), "Unreadable", capi.Title(in.Unstructured)+": "+problem)
		}
		return
	}
	n, ref := w.namespace(in.GetNamespace()), capi.RefTo(in.Unstructured)
	if first := n.input[ref]; first == nil {
		n.input[ref] = in
	} else if isForClusterAPI(in) && !reflect.DeepEqual(first.Object, in.Object) {
		w.invalid(in.location(), "Duplicate", fmt.Sprintf("%s is given twice with different content; the other is at %s", capi.Title(in.Unstructured), first.location()))
	}
}

// noteIfMisspelt keeps an owner with a typo in its kind or group from passing as an unrelated object.
func (w *world) noteIfMisspelt(in *inputObject) {
	kind := in.GroupVersionKind().GroupKind()
	if !slices.ContainsFunc(kinds.All(), func(known *kinds.Kind) bool { return known.Group == kind.Group || known.Kind == kind.Kind }) {
		return
	}
	if _, err := w.Client.RESTMapper().RESTMapping(kind); meta.IsNoMatchError(err) {
		w.findings = append(w.findings, report.Finding{
			Severity: report.Unchecked, Reason: string(preflight.KindNotInstalled), Location: in.locate("kind"),
			Message: fmt.Sprintf("%s was not checked: the API server has no such kind in the group %q", capi.Title(in.Unstructured), kind.Group),
		})
	}
}

// isForClusterAPI tells Cluster API's templates from others, such as a PodTemplate.
func isForClusterAPI(in *inputObject) bool {
	return inClusterAPIGroup(in) || isMachineTemplate(in.GetKind())
}

func inClusterAPIGroup(in *inputObject) bool {
	return strings.HasSuffix(in.GroupVersionKind().Group, clusterv1.GroupVersion.Group)
}

// asWritten leaves out what "kubectl get" adds to an object.
func asWritten(object *unstructured.Unstructured) *unstructured.Unstructured {
	written := capi.New(object.GroupVersionKind())
	metadata := map[string]any{}
	for _, field := range []string{"name", "namespace", "labels", "annotations"} {
		if value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", field); value != nil {
			metadata[field] = value
		}
	}
	written.Object["metadata"] = metadata
	if spec, ok := object.Object["spec"]; ok {
		written.Object["spec"] = spec
	}
	written = written.DeepCopy()
	dropNulls(written.Object)
	return written
}

// dropNulls does as the API server does with "labels:" and nothing after it.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, member any) bool { dropNulls(member); return member == nil })
	case []any:
		for _, item := range value {
			dropNulls(item)
		}
	}
}

// normalise gives an object its namespace and version, or says what is wrong with it, and in which field.
func (w *world) normalise(ctx context.Context, in *inputObject) (path, problem string) {
	kind := in.GroupVersionKind().GroupKind()
	judged := convert.Knows(kind) || isOwner(capi.RefTo(in.Unstructured)) || isMachineTemplate(kind.Kind)
	var err error
	if judged {
		err = convert.Validate(in.Unstructured)
	}
	in.SetNamespace(cmp.Or(in.GetNamespace(), w.Namespace))
	var mistyped *convert.TypeError
	switch {
	case !judged:
		return "", "" // It matters only if a ClusterClass refers to it.
	case errors.As(err, &mistyped):
		return mistyped.Field, err.Error()
	case err != nil:
		return "", err.Error()
	case validation.IsDNS1123Subdomain(in.GetName()) != nil:
		return "metadata.name", fmt.Sprintf("%q is not a valid name", in.GetName())
	case validation.IsDNS1123Label(in.GetNamespace()) != nil:
		return "metadata.namespace", fmt.Sprintf("%q is not a valid namespace", in.GetNamespace())
	case w.Strict && in.GetNamespace() != w.Namespace:
		return "metadata.namespace", fmt.Sprintf("its namespace %q is not %q, which --namespace gives", in.GetNamespace(), w.Namespace)
	case !convert.Knows(kind):
		return "", ""
	}
	converted, err := convert.To(ctx, in.Unstructured, clusterv1.GroupVersion.Version)
	if err != nil {
		return "", err.Error()
	}
	in.Unstructured = asWritten(converted)
	return "", ""
}
