package undo

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
)

// deniedByUs is in the API server's message when one of capiguard's webhooks refuses a write.
const deniedByUs = `.capiguard.io" denied`

// Write sends one step, or a dry run of it.
type Write func(ctx context.Context, step *Plan, dryRun bool) error

// TrySteps dry-runs every write. A dry run sees the live objects and not the other
// steps, so what a webhook refuses because of those is left to [ReviewSteps].
func TrySteps(ctx context.Context, steps []*Plan, write Write) error {
	class, cluster := stepOf(steps, capi.ClusterClass), stepOf(steps, capi.Cluster)
	for _, step := range steps {
		switch err := write(ctx, step, true); {
		case err == nil, len(steps) > 1 && strings.Contains(err.Error(), deniedByUs):
		case class != nil && cluster != nil && (step == class || step == cluster) && strings.Contains(err.Error(), `.cluster.x-k8s.io" denied`):
		default:
			return fmt.Errorf("nothing was written, since the dry run of %s failed: %w", capi.Short(step.Before), err)
		}
	}
	return nil
}

func stepOf(steps []*Plan, kind schema.GroupVersionKind) *Plan {
	for _, step := range steps {
		if step.Before.GroupVersionKind() == kind {
			return step
		}
	}
	return nil
}

// WriteSteps writes them in order, and tells done of each. With an error, it returns those that are left.
func WriteSteps(ctx context.Context, steps []*Plan, write Write, done func(*Plan)) (left []*Plan, _ error) {
	left = slices.Clone(steps)
	for mayWait := true; len(left) > 0; {
		err := write(ctx, left[0], false)
		switch cluster := slices.Index(left, stepOf(left, capi.Cluster)); {
		case err == nil:
			done(left[0])
			left = left[1:]
		// A class cannot lose what its Cluster still uses, so then the Cluster goes first.
		case mayWait && cluster > 0 && left[0] == stepOf(left, capi.ClusterClass):
			left[0], left[cluster], mayWait = left[cluster], left[0], false
		default:
			return left, err
		}
	}
	return nil, nil
}
