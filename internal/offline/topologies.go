package offline

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/preflight"
)

// Render is [preflight.Checker.Render], on a checker that reads from the [Server].
type Render func(context.Context, preflight.Topology) (preflight.Rendering, error)

// MakeTopologies does the topology controller's work for the Clusters of the base that matter. No other call may run beside it.
func (s *Server) MakeTopologies(ctx context.Context, render Render, matters func(graph.Key) bool) {
	var clusters []*unstructured.Unstructured
	for _, key := range s.byScope[scope{graph.ClusterKind, corev1.NamespaceAll}] {
		if matters(key) && graph.ValueAt[any](s.objects[key](), graph.Topology) != nil {
			clusters = append(clusters, s.objects[key]())
		}
	}
	renderings := make([]preflight.Rendering, len(clusters))
	workqueue.ParallelizeUntil(ctx, 4, len(clusters), func(i int) {
		cluster, err := capi.Typed[clusterv1.Cluster](clusters[i])
		if err == nil {
			renderings[i], err = render(ctx, preflight.Topology{Cluster: cluster})
		}
		if err != nil && !errors.Is(err, capi.ErrOffline) {
			_ = s.cannotTry("the present parts of " + capi.Title(clusters[i]) + ", whose base cannot be rendered")
		}
	})
	for i, cluster := range clusters {
		s.storeParts(cluster, renderings[i].Objects)
	}
	s.listings.Clear()
}

// storeParts stores what a Cluster's topology renders, and gives the Cluster its references to that.
func (s *Server) storeParts(cluster *unstructured.Unstructured, parts []preflight.Rendered) {
	rename := steadyNames(cluster.GetName(), parts)
	for _, part := range parts {
		text, _ := part.MarshalJSON() // It was decoded from JSON, and the new names need no escapes.
		object := &unstructured.Unstructured{}
		_ = object.UnmarshalJSON([]byte(rename.Replace(string(text))))
		key := graph.KeyOf(object)
		s.store(key, sync.OnceValue(func() *unstructured.Unstructured { return s.converged(object) }))

		field := graph.ControlPlaneRef
		if part.Part == "infrastructure" {
			field = graph.InfrastructureRef
		} else if !graph.IsControlPlane(key.GroupKind) {
			continue
		}
		reference := map[string]any{"apiGroup": key.Group, "kind": key.Kind, "name": key.Name}
		_ = unstructured.SetNestedMap(cluster.Object, reference, field.Names()...) // It has a spec.
	}
}

// randomSuffix is how Kubernetes ends a generated name.
var randomSuffix = regexp.MustCompile(`-[bcdfghjklmnpqrstvwxz24-9]{5}$`)

// steadyNames replaces the random end of each name, so that two runs give the same report.
func steadyNames(cluster string, parts []preflight.Rendered) *strings.Replacer {
	// One name can be the start of another.
	longestFirst := slices.SortedStableFunc(slices.Values(parts), func(a, b preflight.Rendered) int {
		return len(b.GetName()) - len(a.GetName())
	})
	var oldNew []string
	for _, part := range longestFirst {
		if name := part.GetName(); name != cluster && randomSuffix.MatchString(name) {
			sum := sha256.Sum256([]byte(cluster + " " + part.String()))
			oldNew = append(oldNew, name, randomSuffix.ReplaceAllString(name, "-"+hex.EncodeToString(sum[:])[:5]))
		}
	}
	return strings.NewReplacer(oldNew...)
}
