package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// exists is true unless the API server says otherwise: an account that is bound
// to one namespace may not ask.
func (n *namespace) exists(ctx context.Context) bool {
	live := capi.Metadata(capi.Namespace)
	err := n.Client.Get(ctx, client.ObjectKey{Name: n.name}, live)
	if err == nil && !labels.SelectorFromValidatedSet(n.futureLabels()).Matches(labels.Set(live.Labels)) {
		n.findings = append(n.findings, finding.Finding{
			Severity: finding.Warning, Reason: "NamespaceRelabelled", Location: n.namespaceObject.locate("metadata", "labels"),
			Message: fmt.Sprintf("the input changes the labels of the namespace %s. Not covered: policies and webhooks that pick it by the new ones", n.name),
		})
	}
	return !apierrors.IsNotFound(err)
}

func (n *namespace) futureLabels() map[string]string {
	if n.namespaceObject == nil {
		return nil
	}
	return ownLabels(n.namespaceObject.GetLabels())
}

// ownLabels leaves out the labels that the API server and Flux put on every namespace.
func ownLabels(all map[string]string) map[string]string {
	own := maps.Clone(all)
	maps.DeleteFunc(own, func(key, _ string) bool {
		return key == corev1.LabelMetadataName || policy.IsFluxLabel(key)
	})
	return own
}

// chooseStandIn finds where to probe for a namespace that does not exist yet.
// Policies pick namespaces by label, so the best is one with the same labels.
func (n *namespace) chooseStandIn(ctx context.Context) {
	live := capi.MetadataList(capi.Namespace)
	_ = n.Client.List(ctx, live) // With no list, there is no better choice than the default.
	var sameLabels []string
	for _, candidate := range live.Items {
		if maps.Equal(ownLabels(candidate.Labels), n.futureLabels()) && candidate.DeletionTimestamp == nil && !strings.HasPrefix(candidate.Name, "kube-") {
			sameLabels = append(sameLabels, candidate.Name)
		}
	}
	best := metav1.NamespaceDefault
	if len(sameLabels) > 0 && !slices.Contains(sameLabels, best) {
		best = sameLabels[0]
	}
	n.probeIn = cmp.Or(n.StandInNamespace, best)
	// Where the input does not give the labels, a caller who names a stand-in does.
	n.standInLabelsDiffer = !slices.Contains(sameLabels, n.probeIn) && (n.namespaceObject != nil || n.StandInNamespace == "")

	missed := "policies, webhooks and quotas that pick the namespace by its name"
	if n.standInLabelsDiffer || n.namespaceObject == nil {
		missed += " or labels"
	}
	n.findings = append(n.findings, finding.Finding{
		Severity: finding.Warning, Reason: finding.Reason(preflight.NamespaceNotFound), Location: n.namespaceObject.location(),
		Message: fmt.Sprintf("the namespace %s does not exist yet, so its machines were tried in %s. Not covered: %s", n.name, n.probeIn, missed),
	})
}

// probe checks a subject, in the stand-in namespace if need be.
func (n *namespace) probe(ctx context.Context, subject preflight.Subject) preflight.Result {
	if n.probeIn == n.name {
		return n.Prober.Check(ctx, subject)
	}
	subject.Owner, subject.OnlyGivenTemplates = subject.Owner.DeepCopy(), true
	subject.Owner.SetNamespace(n.probeIn)
	result := n.Prober.Check(ctx, subject)
	for i, f := range result {
		result[i] = n.doubtInStandIn(f)
	}
	return result
}

// doubtInStandIn takes back a denial that the namespace itself might not get.
func (n *namespace) doubtInStandIn(f preflight.Finding) preflight.Finding {
	if n.probeIn != n.name && f.Verdict == preflight.Denied &&
		(n.standInLabelsDiffer && f.Cause == preflight.ByPolicy || strings.Contains(strings.ToLower(f.Detail), "namespace")) {
		f.Verdict, f.Cause = preflight.Unchecked, preflight.AboutStandIn
		f.Detail = "the refusal may hold only in the namespace " + n.probeIn + ": " + f.Detail
	}
	return f
}
