package rules

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// maxSkew is how many minor versions a kubelet may be behind its API server.
const maxSkew = 3

var kubeadmTemplateKind = schema.GroupKind{Group: bootstrapv1.GroupVersion.Group, Kind: "KubeadmConfigTemplate"}

// VersionSkew is workers whose version does not go with the one that their control plane is asked to reach.
const VersionSkew finding.Reason = "VersionSkew"

func init() { define(rule{reason: VersionSkew, find: versionSkew, blocks: true}) }

func versionSkew(ctx context.Context, s *subject) ([]finding.Finding, error) {
	kind := graph.OwnerKind(s.object)
	if kind == nil || kind.Role != kinds.Workers {
		return nil, nil
	}
	cluster, err := s.cluster(ctx)
	if cluster == nil {
		return nil, err
	}
	// leader is the object that asks for the control plane's version.
	leader, leaderField := cluster, graph.TopologyVersion
	if graph.ValueAt[string](cluster, graph.TopologyVersion) == "" {
		if leader, err = graph.ControlPlaneOf(ctx, s.after, cluster); leader == nil {
			return nil, err
		}
		leaderField = graph.VersionField(graph.KeyOf(leader).GroupKind)
	}
	workers := s.object
	if capi.TopologyOwned(s.object) {
		if workers, err = s.stored(ctx); workers == nil {
			return nil, err
		}
	}
	skew := skew{workers, graph.ValueAt[string](workers, kind.KubernetesVersion), graph.ValueAt[string](leader, leaderField)}
	if severity, _, _ := skew.explain(nil); severity == "" || Ignores(leader, VersionSkew) {
		return nil, nil
	}
	if capi.TopologyOwned(s.object) {
		if typed, err := capi.Typed[clusterv1.Cluster](cluster); err != nil || !plan.IsDeferred(typed, workers) {
			return nil, err // The topology controller brings both to one version.
		}
	}
	skipped, err := s.skippedChecks(ctx)
	severity, fault, cure := skew.explain(skipped)
	if err != nil || severity == "" {
		return nil, err
	}
	// Who takes a version back is not helped by the advice to upgrade.
	if skew.workersAreAhead() {
		if from := s.loweredFrom(ctx, leader, leaderField); from != "" {
			cure = "Keep the control plane at " + from
		}
	} else if from := s.loweredFrom(ctx, s.object, kind.KubernetesVersion); from != "" && severity == finding.Warning {
		cure = "Keep the workers at " + from
	}
	found := finding.Finding{
		Severity: severity, Field: kind.KubernetesVersion, Message: fault + ". " + cure, GraceEnds: GraceEnds(s.object, leader),
	}
	if stored, _ := s.before.Get(ctx, graph.KeyOf(leader)); stored != nil && graph.ValueAt[string](stored, leaderField) != skew.controlPlane {
		found.Object, found.Field = graph.KeyOf(leader), leaderField
	}
	return []finding.Finding{found}, nil
}

// loweredFrom is the version that an object has before the change, if that takes it to an older minor version. Otherwise it is "".
func (r *review) loweredFrom(ctx context.Context, object *unstructured.Unstructured, field kinds.Path) string {
	stored, _ := r.before.Get(ctx, graph.KeyOf(object)) // It only picks the advice.
	from, _ := minor(graph.ValueAt[string](stored, field))
	if to, _ := minor(graph.ValueAt[string](object, field)); to < from {
		return graph.ValueAt[string](stored, field)
	}
	return ""
}

// skew is an owner of workers, with its version and the control plane's.
type skew struct {
	owner                 *unstructured.Unstructured
	workers, controlPlane string
}

func (s skew) workersAreAhead() bool {
	workers, _ := minor(s.workers)
	controlPlane, _ := minor(s.controlPlane)
	return workers > controlPlane
}

// explain mirrors the MachineSet controller's preflight checks, less those that are skipped. The severity is empty if all pass.
func (s skew) explain(skipped []string) (_ finding.Severity, fault, cure string) {
	workers, okWorkers := minor(s.workers)
	controlPlane, okControlPlane := minor(s.controlPlane)
	if !okWorkers || !okControlPlane {
		return "", "", ""
	}
	runs := func(check clusterv1.MachineSetPreflightCheck) bool {
		return !slices.Contains(skipped, string(check)) && !slices.Contains(skipped, string(clusterv1.MachineSetPreflightCheckAll))
	}
	kind := graph.OwnerKind(s.owner)
	kubernetes := runs(clusterv1.MachineSetPreflightCheckKubernetesVersionSkew)
	kubeadm := runs(clusterv1.MachineSetPreflightCheckKubeadmVersionSkew) &&
		graph.ReferenceAt(s.owner, kind.BootstrapRef).Target.GroupKind == kubeadmTemplateKind

	severity, consequence := finding.Error, "it can make no Machine"
	if !kind.Cloner.UsesMachineSets() { // Only MachineSets are held back.
		severity, consequence = finding.Warning, "Kubernetes does not support its Nodes"
	} else if capi.TopologyOwned(s.owner) { // Its upgrade is asked for, and only put off.
		severity = finding.Warning
	}
	versions := fmt.Sprintf("%s is at %s and the control plane at %s", graph.KeyOf(s.owner), s.workers, s.controlPlane)
	switch behind := controlPlane - workers; {
	case behind < 0 && (kubernetes || kubeadm):
		return severity, fmt.Sprintf("%s: workers may not be newer, so %s", versions, consequence), "Upgrade the control plane first"
	case behind > maxSkew && kubernetes:
		fault = fmt.Sprintf("%s: workers may be at most %d minor versions older, so %s", versions, maxSkew, consequence)
		return severity, fault, "Upgrade the workers"
	case behind > 0 && kubeadm:
		fault = fmt.Sprintf("%s: kubeadm joins only the same minor version, so %s until it follows", versions, consequence)
		return finding.Warning, fault, "Upgrade the workers too"
	default:
		return "", "", ""
	}
}

func minor(kubernetesVersion string) (_ int, ok bool) {
	parsed, err := version.ParseGeneric(kubernetesVersion)
	if err != nil {
		return 0, false
	}
	return int(parsed.Minor()), true
}

// skippedChecks reads Cluster API's skip annotation as its MachineSets do: from the owner, or else from its bootstrap template.
func (s *subject) skippedChecks(ctx context.Context) ([]string, error) {
	skipped := s.object.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation]
	if ref := graph.ReferenceAt(s.object, graph.OwnerKind(s.object).BootstrapRef); skipped == "" && ref.Target.Name != "" {
		template, err := s.after.Get(ctx, ref.Target)
		if template == nil {
			return nil, err
		}
		skipped = template.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation]
	}
	return commaList(skipped), nil
}
