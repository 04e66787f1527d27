package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Why a topology could not be rendered.
var (
	// ErrExternalPatches is final: we never call a runtime extension.
	ErrExternalPatches = errors.New("the ClusterClass has external patches, and capiguard never calls a runtime extension")
	// ErrClassIncomplete says that the class, or one of its templates, does not exist.
	ErrClassIncomplete = errors.New("does not exist")
	// ErrInvalidVariables is what Cluster API's own webhook refuses a Cluster for.
	ErrInvalidVariables = errors.New("the variables do not fit the ClusterClass")
	// ErrPatchFailed stops the topology controller too.
	ErrPatchFailed = errors.New("the ClusterClass cannot be applied")
	// ErrRunaway says that a patch, or another program of the class, took too much
	// time or memory and was stopped. The error's text names it. Cluster API sets
	// no such limits, so this does not prove that the topology controller fails.
	ErrRunaway = errors.New("rendering was stopped")
)

// Topology is a Cluster to render.
type Topology struct {
	Cluster *clusterv1.Cluster
	// Class is used in place of the stored one, if set.
	Class *clusterv1.ClusterClass
	// Templates are used in place of those stored beside the class.
	Templates []*unstructured.Unstructured
	// Owners are the Cluster's live ones, if their names are to be kept.
	Owners []*unstructured.Unstructured
}

// Render returns the objects that Cluster API's topology controller would make, at the version that the topology asks for. Its Parts leave
// out machine pools, whose templates it only looks for, and a control plane that has no machines.
//
// A class's templates and CEL rules are programs, so they run in a child process
// that can be stopped: see [ErrRunaway]. The child is the caller's own
// executable, started again. This package takes it over in an init function, so
// main never runs there, but the init functions of other packages may.
func (c *Checker) Render(ctx context.Context, t Topology) (Rendering, error) {
	// The answer names the patch that took too long, so it must come before the caller stops waiting.
	timeout := c.options.Timeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout-timeout/20)
	defer cancel()

	// Discovery takes no context, so a read can outlive it.
	in, err := untilDone(ctx, func() (renderInput, error) { return c.readClass(ctx, t) })
	if err != nil {
		return Rendering{}, err
	}
	state, err := render(ctx, in)
	if err != nil {
		return Rendering{}, err
	}
	return renderingOf(ctx, state, t.Owners)
}

// untilDone returns when work does or ctx ends, whichever is first.
func untilDone[T any](ctx context.Context, work func() (T, error)) (result T, err error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		defer func() {
			if r := recover(); r != nil {
				done <- outcome{err: fmt.Errorf("rendering hit a bug: %v", r)}
			}
		}()
		result, err := work()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

// HasExternalPatches reports whether a class needs a runtime extension to be rendered.
func HasExternalPatches(class *clusterv1.ClusterClass) bool {
	return slices.ContainsFunc(class.Spec.Patches, func(patch clusterv1.ClusterClassPatch) bool { return patch.External != nil })
}
