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
	for _, step := range steps {
		err := write(ctx, step, true)
		switch {
		case err == nil:
		case len(steps) > 1 && strings.Contains(err.Error(), deniedByUs):
		case stepOf(steps, capi.ClusterClass) != nil && stepOf(steps, capi.Cluster) != nil && strings.Contains(err.Error(), `.cluster.x-k8s.io" denied`) &&
			(step == stepOf(steps, capi.ClusterClass) || step == stepOf(steps, capi.Cluster)):
		default:
			return fmt.Errorf("nothing was written, since the dry run of %s failed: %w", capi.Short(step.Before), err)
		}
	}
	return nil
}

func stepOf(steps []*Plan, kind schema.GroupVersionKind) *Plan {
	if i := slices.IndexFunc(steps, func(step *Plan) bool { return step.Before.GroupVersionKind() == kind }); i >= 0 {
		return steps[i]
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
