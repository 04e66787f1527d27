package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/text"
)

// reasonNamespaceNotGiven is for input that was probably checked in the wrong namespace.
const reasonNamespaceNotGiven = "NamespaceNotGiven"

// misplacedClusters has a finding for each Cluster that the input puts in the default namespace only by naming
// none, and that lives in another. Helm prints no namespace unless a chart asks for it.
func (r *Run) misplacedClusters(ctx context.Context, in *manifest.Input) (findings []finding.Finding) {
	if r.Strict || r.offline != nil {
		return nil
	}
	namespacesByName := sync.OnceValue(func() map[string][]string {
		clusters, namespaces := capi.MetadataList(capi.Cluster), map[string][]string{}
		_ = r.Client.List(ctx, clusters) // The hint is a courtesy.
		for _, cluster := range clusters.Items {
			namespaces[cluster.Name] = append(namespaces[cluster.Name], cluster.Namespace)
		}
		return namespaces
	})
	seen := sets.New("")
	for i, d := range slices.Concat(in.Documents, in.Deleted) {
		name := cmp.Or(capi.String(d.Object, "spec", "clusterName"), graph.ClusterName(d.Object))
		if d.Object.GetNamespace() != "" || !inClusterAPI(graph.KeyOf(d.Object)) || seen.Has(name) {
			continue
		}
		seen.Insert(name)
		err := r.Client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: name}, capi.Metadata(capi.Cluster))
		if !apierrors.IsNotFound(err) || namespacesByName()[name] == nil {
			continue
		}
		others := namespacesByName()[name]
		f := warningAt(new(d.Location()), reasonNamespaceNotGiven, fmt.Sprintf(
			"the input names no namespace, so it was checked in %s, but a Cluster %s lives in %s. If that one is meant, add -n %s",
			r.Namespace, name, text.Few(others, 3), others[0]))
		if i >= len(in.Documents) || r.LimitsPlan {
			f.Severity = finding.Unchecked // The plan has no word of the deletion, or of a rollout.
		}
		findings = append(findings, f)
	}
	return findings
}
