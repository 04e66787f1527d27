package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// judgeUpgrades adds, if the run has a target version, what stands between that and each of some owners.
func (c *checker) judgeUpgrades(ctx context.Context, objects graph.Reader, owners []*unstructured.Unstructured, rows []*row) []*row {
	if c.TargetMinor == 0 {
		return rows
	}
	type step struct {
		cluster graph.Key
		version string
	}
	// renderings has a func() (preflight.Rendering, error) for each step.
	var renderings sync.Map
	render := func(cluster, owner *unstructured.Unstructured, version string) (rules.Nodes, error) {
		once, _ := renderings.LoadOrStore(step{graph.KeyOf(cluster), version}, sync.OnceValues(func() (preflight.Rendering, error) {
			upgraded := cluster.DeepCopy()
			setField(upgraded, graph.TopologyVersion, version)
			return c.render(ctx, upgraded)
		}))
		rendering, err := once.(func() (preflight.Rendering, error))()
		if errors.Is(err, preflight.ErrExternalPatches) {
			return rules.Nodes{}, fmt.Errorf("%s cannot be rendered at a later version: %w", graph.KeyOf(cluster), err)
		}
		for _, part := range rendering.Parts {
			if part.StandsFor(owner) {
				return policy.NodesOf(part), nil
			}
		}
		return rules.Nodes{}, cmp.Or[error](err, rules.NotCovered{Cause: errors.New("the upgrade of a topology's " + owner.GetKind())})
	}
	reports := make([]rules.Report, len(owners))
	c.inParallel("judging upgrades", len(owners), func(i int) {
		reports[i] = rules.Upgrade(ctx, objects, owners[i], c.TargetMinor, render)
	})
	return c.addFindings(rows, reports...)
}
