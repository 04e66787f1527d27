package preflight

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	coreadmission "sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/exp/topology/desiredstate"
	"sigs.k8s.io/cluster-api/exp/topology/scope"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/isolate"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
)

// maxRenderError has room for the longest template, which upstream quotes before
// the cause. Upstream also quotes a template's output, which has no limit.
const maxRenderError = 16 << 10

// renderers run all that a ClusterClass can make us run: its patches with their
// enabledIf, its naming templates, and its variables' defaults, patterns and CEL.
var renderers = isolate.NewPool("render", generate)

// ServeIfChild must come first in the main or TestMain of a program that calls [Checker.Render].
// In a child process that Render has started it never returns. Elsewhere it returns at once.
func ServeIfChild() { renderers.ServeIfChild() }

// renderInput is what a child process is sent. It makes no request of its own.
type renderInput struct {
	Cluster *clusterv1.Cluster
	Class   *clusterv1.ClusterClass
	// Blueprint has the class's templates. If it is nil, readErr says why, and
	// only the variables are judged, since a fault in those is reported first.
	Blueprint             *scope.ClusterBlueprint
	ControlPlaneCRDLabels map[string]string
	readErr               error
}

// renderOutput has at most one field set.
type renderOutput struct {
	State                                  *scope.ClusterState
	InvalidVariables, FailedPatch, Failure string
}

func render(ctx context.Context, in renderInput) (*scope.ClusterState, error) {
	out, err := renderers.Run(ctx, withMergedPatches(in))
	if out.FailedPatch != "" && isLarge(in) {
		out, err = renderers.Run(ctx, in) // Only this tells which patch it was.
	}
	var exceeded *isolate.LimitError
	switch {
	case errors.As(err, &exceeded):
		return nil, fmt.Errorf("%w: in ClusterClass %s, %w", ErrRunaway, in.Class.Name, exceeded)
	case err != nil:
		return nil, err
	case out.InvalidVariables != "":
		return nil, fmt.Errorf("%w: %s", ErrInvalidVariables, in.redact(out.InvalidVariables))
	case out.FailedPatch != "":
		return nil, fmt.Errorf("%w: %s", ErrPatchFailed, in.redact(out.FailedPatch))
	case out.Failure != "":
		return nil, errors.New(in.redact(out.Failure))
	default:
		return out.State, in.readErr
	}
}

// redact takes the variables and the values of the class out of Cluster API's words.
func (in renderInput) redact(words string) string {
	// Cluster API's own types always convert.
	cluster, _ := capi.Untyped(capi.Cluster, in.Cluster)
	class, _ := capi.Untyped(capi.ClusterClass, in.Class)
	return secrets.NewRedactor(cluster.Object, class.Object).Quoted(words)
}

// generate runs in the child process.
func generate(in renderInput, step func(string)) renderOutput {
	ctx := logr.NewContext(context.Background(), logr.New(patchWatcher{step}))
	cluster, class := in.Cluster, in.Class
	publishVariables(class)

	step("the check of the variables")
	if errs := (&coreadmission.Cluster{}).DefaultAndValidateVariables(ctx, cluster, nil, class); len(errs) > 0 {
		return renderOutput{InvalidVariables: text.Clip(errs.ToAggregate().Error(), maxRenderError)}
	}
	if in.Blueprint == nil {
		return renderOutput{}
	}
	cluster.Spec.Topology.Workers.MachinePools = nil

	// With no current objects, the generator holds nothing back for an upgrade.
	s := scope.New(cluster)
	s.Current.ControlPlane = &scope.ControlPlaneState{}
	s.Blueprint = in.Blueprint
	s.Blueprint.Topology, s.Blueprint.ClusterClass = cluster.Spec.Topology, class
	reads := cannedReads{crdLabels: in.ControlPlaneCRDLabels}
	generator, err := desiredstate.NewGenerator(reads, clustercache.NewFakeEmptyClusterCache(), nil, nil, nil)
	if err != nil {
		return renderOutput{Failure: err.Error()}
	}

	step("the naming and copying of the templates")
	switch state, err := generator.Generate(ctx, s); {
	case err == nil:
		return renderOutput{State: state}
	case strings.HasPrefix(err.Error(), "failed to apply patches"):
		return renderOutput{FailedPatch: text.Clip(err.Error(), maxRenderError)}
	default:
		return renderOutput{Failure: text.Clip(err.Error(), maxRenderError)}
	}
}

// publishVariables does what the controller of a class would. A class in a file or a request has no status, and a stored one's may lag.
func publishVariables(class *clusterv1.ClusterClass) {
	class.Status.Variables = nil
	for _, variable := range class.Spec.Variables {
		class.Status.Variables = append(class.Status.Variables, clusterv1.ClusterClassStatusVariable{
			Name:                variable.Name,
			DefinitionsConflict: new(false),
			Definitions: []clusterv1.ClusterClassStatusVariableDefinition{
				{From: clusterv1.VariableDefinitionFromInline, Required: variable.Required, Schema: variable.Schema},
			},
		})
	}
}

// patchWatcher is a logger that prints nothing. Upstream's patch engine adds the
// name of each patch to its logger as it begins on it, and has no other hook.
type patchWatcher struct{ step func(string) }

func (w patchWatcher) WithValues(pairs ...any) logr.LogSink {
	if len(pairs) == 2 && pairs[0] == "patch" {
		w.step(fmt.Sprintf("the patch %q", pairs[1]))
	}
	return w
}

func (w patchWatcher) WithName(string) logr.LogSink { return w }
func (patchWatcher) Init(logr.RuntimeInfo)          {}
func (patchWatcher) Enabled(int) bool               { return false }
func (patchWatcher) Info(int, string, ...any)       {}
func (patchWatcher) Error(error, string, ...any)    {}
