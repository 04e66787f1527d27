package undo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capiguard/capiguard/internal/capi"
)

// deniedByUs is in the API server's message when one of capiguard's webhooks refuses a write.
const deniedByUs = `.capiguard.io" denied`

// whileCacheLags is about six seconds. Cluster API's webhooks judge a class by its cached Clusters, and a Cluster by its cached class.
var whileCacheLags = wait.Backoff{Steps: 7, Duration: 100 * time.Millisecond, Factor: 2}

func isDeniedByClusterAPI(err error) bool {
	return strings.Contains(err.Error(), `.cluster.x-k8s.io" denied`)
}

// Write sends one step, or a dry run of it.
type Write func(ctx context.Context, step *Plan, dryRun bool) error

// TrySteps dry-runs every write. A dry run sees the live objects and not the other
// steps, so what a webhook refuses because of those is left to [ReviewSteps].
func TrySteps(ctx context.Context, steps []*Plan, write Write) error {
	class, cluster := stepOf(steps, capi.ClusterClass), stepOf(steps, capi.Cluster)
	for _, step := range steps {
		switch err := write(ctx, step, true); {
		case err == nil, len(steps) > 1 && strings.Contains(err.Error(), deniedByUs):
		case class != nil && cluster != nil && (step == class || step == cluster) && isDeniedByClusterAPI(err):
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
	pair := []*Plan{stepOf(steps, capi.ClusterClass), stepOf(steps, capi.Cluster)}
	isWritten := func(step *Plan) bool { return step != nil && !slices.Contains(left, step) }
	mayBeStale := func(err error) bool {
		return isDeniedByClusterAPI(err) && slices.Contains(pair, left[0]) && slices.ContainsFunc(pair, isWritten)
	}
	for mayWait := true; len(left) > 0; {
		err := capi.Retry(whileCacheLags, mayBeStale, func() error { return write(ctx, left[0], false) })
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
