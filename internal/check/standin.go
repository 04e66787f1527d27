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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// exists is true unless the API server says otherwise: an account that is bound to one namespace may not ask.
func (c *checker) exists(ctx context.Context, n *namespace) bool {
	live, written := capi.Metadata(capi.Namespace), c.namespaceManifests[n.name]
	err := c.Client.Get(ctx, client.ObjectKey{Name: n.name}, live)
	if err == nil && written != nil && !labels.SelectorFromValidatedSet(ownLabels(written)).Matches(labels.Set(live.Labels)) {
		n.warnings = append(n.warnings, warningAt(written.locate("metadata", "labels"), "NamespaceRelabelled",
			"the input changes the labels of the namespace "+n.name+". Not covered: policies and webhooks that pick it by the new ones"))
	}
	return !apierrors.IsNotFound(err)
}

// ownLabels leaves out the labels that the API server and Flux put on every namespace.
func ownLabels(namespace metav1.Object) map[string]string {
	own := maps.Clone(namespace.GetLabels())
	maps.DeleteFunc(own, func(key, _ string) bool { return key == corev1.LabelMetadataName || policy.IsFluxLabel(key) })
	return own
}

// chooseStandIn finds where to probe for a namespace that does not exist yet.
// Policies pick namespaces by label, so the best is one with the same labels.
func (c *checker) chooseStandIn(ctx context.Context, n *namespace) {
	live, written := capi.MetadataList(capi.Namespace), c.namespaceManifests[n.name]
	_ = c.Client.List(ctx, live) // With no list, there is no better choice than the default.
	var wanted map[string]string
	if written != nil {
		wanted = ownLabels(written)
	}
	var sameLabels []string
	for _, candidate := range live.Items {
		if maps.Equal(ownLabels(&candidate), wanted) && candidate.DeletionTimestamp == nil && !strings.HasPrefix(candidate.Name, "kube-") {
			sameLabels = append(sameLabels, candidate.Name)
		}
	}
	best := metav1.NamespaceDefault
	if len(sameLabels) > 0 && !slices.Contains(sameLabels, best) {
		best = sameLabels[0]
	}
	n.probeIn = cmp.Or(c.StandInNamespace, best)
	// Where the input does not give the labels, a caller who names a stand-in does.
	n.standInLabelsDiffer = !slices.Contains(sameLabels, n.probeIn) && (written != nil || c.StandInNamespace == "")

	missed := "policies, webhooks and quotas that pick the namespace by its name"
	if n.standInLabelsDiffer || written == nil {
		missed += " or labels"
	}
	n.warnings = append(n.warnings, warningAt(written.locate(), finding.Reason(preflight.NamespaceNotFound),
		fmt.Sprintf("the namespace %s does not exist yet, so its machines were tried in %s. Not covered: %s", n.name, n.probeIn, missed)))
}

// probe dry-runs the clones of a subject, in the stand-in namespace if need be.
func (c *checker) probe(ctx context.Context, n *namespace, subject preflight.Subject) preflight.Result {
	if n.probeIn != n.name {
		subject.Owner, subject.OnlyGivenTemplates = subject.Owner.DeepCopy(), true
		subject.Owner.SetNamespace(n.probeIn)
	}
	result := c.Prober.Check(ctx, subject)
	for i, f := range result {
		result[i] = n.doubtInStandIn(f)
	}
	return result
}

// sender dry-runs the writes of an object, in the stand-in namespace if need be. Cluster is the object's, or nil.
func (c *checker) sender(ctx context.Context, n *namespace, via client.Writer, cluster *clusterv1.Cluster) apply.DryRun {
	return func(write preflight.Write) (preflight.Finding, *unstructured.Unstructured) {
		write.Cluster = cluster
		if write.Old == nil {
			write.Object = write.Object.DeepCopy()
			write.Object.SetNamespace(n.probeIn)
		}
		answer, stored := c.Prober.TryWrite(ctx, via, write, n.nearby)
		return n.doubtInStandIn(answer), stored
	}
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
