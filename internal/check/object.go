package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// inputObject is an object of the input. It is in v1beta2 if it is one of Cluster API's.
type inputObject struct {
	*unstructured.Unstructured
	document *manifest.Document

	// These are set for an object that is judged. Update is only for one that is live.
	versions
	update apply.Update
	// estimate is what after was before the dry run.
	estimate *unstructured.Unstructured
	// recreatedBecause says why its applier deletes it and creates it again, or is "".
	recreatedBecause string
}

// location takes nil, for an object that is not in the input.
func (in *inputObject) location() *finding.Location {
	if in == nil {
		return nil
	}
	return new(in.document.Location())
}

// add takes in a document of the input.
func (w *world) add(ctx context.Context, document *manifest.Document) {
	in := &inputObject{Unstructured: apply.Content(document.Object), document: document}
	if in.GroupVersionKind().GroupKind() == capi.Namespace.GroupKind() {
		w.namespace(in.GetName()).namespaceObject = in
		return
	}
	if w.noteIfEncrypted(in) || w.noteIfNotServed(in) {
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

// addDeleted takes in a document that the input no longer has. Only its name matters.
func (w *world) addDeleted(document *manifest.Document) {
	in := &inputObject{Unstructured: apply.Content(document.Object), document: document}
	if in.GroupVersionKind().GroupKind() == capi.Namespace.GroupKind() {
		w.namespace(in.GetName()).deletedNamespace = in
		return
	}
	in.SetNamespace(cmp.Or(in.GetNamespace(), w.Namespace))
	w.namespace(in.GetNamespace()).deleted[capi.RefTo(in.Unstructured)] = in
	if !isForClusterAPI(in) {
		w.skip(report.SkippedKind, in.GetKind())
	}
}

// reasonEncrypted is that of an object that SOPS has encrypted.
const reasonEncrypted = "Encrypted"

// noteIfEncrypted leaves out an object that its applier will decrypt. What refers to it cannot tell that it is missing.
func (w *world) noteIfEncrypted(in *inputObject) bool {
	if capi.String(in.document.Object, "sops", "mac") == "" || !isForClusterAPI(in) {
		return false
	}
	w.encrypted.Insert(w.keyOf(in.Unstructured))
	w.findings = append(w.findings, finding.Finding{
		Severity: finding.Unchecked, Reason: reasonEncrypted, Location: in.location(),
		Message: capi.Title(in.Unstructured) + " was not checked: SOPS has encrypted it. Pipe in what sops decrypt prints",
	})
	return true
}

// noteIfNotServed keeps an object with a typo in its kind or group from passing as an unrelated one.
func (w *world) noteIfNotServed(in *inputObject) bool {
	kind := in.GroupVersionKind().GroupKind()
	hasOwnerKind := slices.ContainsFunc(kinds.All(), func(known *kinds.Kind) bool { return known.Kind == kind.Kind })
	if convert.Knows(kind) || kinds.IsTemplate(kind.Kind) || !inClusterAPIGroup(in) && !hasOwnerKind {
		return false
	}
	if _, err := w.Client.RESTMapper().RESTMapping(kind); !meta.IsNoMatchError(err) {
		return false
	}
	w.findings = append(w.findings, finding.Finding{
		Severity: finding.Unchecked, Reason: finding.Reason(preflight.KindNotInstalled), Location: in.locate("kind"),
		Message: fmt.Sprintf("%s was not checked: the API server has no such kind in the group %q", capi.Title(in.Unstructured), kind.Group),
	})
	return true
}

// isOwner reports whether an object is an owner in the API version that we read.
func isOwner(object *unstructured.Unstructured) bool {
	kind := capi.KindOf(object)
	return kind != nil && (kind.FollowsContract() || kind == kinds.Preferred(kind.GroupKind()))
}

// isForClusterAPI reports whether an object belongs to Cluster API or to one of its providers, as far as its kind tells.
func isForClusterAPI(in *inputObject) bool {
	return inClusterAPIGroup(in) || kinds.IsMachineTemplate(in.GetKind()) || isOwner(in.Unstructured)
}

// inClusterAPIGroup leaves out clusterctl's group, whose files only look like objects.
func inClusterAPIGroup(in *inputObject) bool {
	group := in.GroupVersionKind().Group
	return strings.HasSuffix(group, clusterv1.GroupVersion.Group) && !strings.HasPrefix(group, "clusterctl.")
}

// normalise gives an object its namespace and version, or says what is wrong with it, and in which field.
func (w *world) normalise(ctx context.Context, in *inputObject) (path, problem string) {
	kind := in.GroupVersionKind().GroupKind()
	judged := isForClusterAPI(in)
	var err error
	if judged {
		err = convert.Validate(in.Unstructured)
	}
	in.SetNamespace(cmp.Or(in.GetNamespace(), w.Namespace))
	var mistyped *convert.TypeError
	switch {
	case !judged:
		return "", "" // It matters only if something refers to it.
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
	in.Unstructured = apply.Content(converted)
	return "", ""
}
