package consistency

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
	"github.com/capiguard/capiguard/internal/kinds"
)

// maxSkew is how many minor versions a kubelet may be behind its API server.
const maxSkew = 3

var kubeadmTemplateKind = schema.GroupKind{Group: bootstrapv1.GroupVersion.Group, Kind: "KubeadmConfigTemplate"}

// versionSkew finds workers whose version does not go with the one that their control plane is asked to reach.
func versionSkew(ctx context.Context, s *subject) ([]Finding, error) {
	kind := ownerKind(s.object)
	if kind == nil || kind.Role != kinds.Workers {
		return nil, nil
	}
	cluster, err := s.cluster(ctx)
	if cluster == nil {
		return nil, err
	}
	// leader is the object that asks for the control plane's version.
	leader, leaderField := cluster, topologyVersion
	if valueAt[string](cluster, topologyVersion) == "" {
		if leader, err = controlPlaneOf(ctx, s.after, cluster); leader == nil {
			return nil, err
		}
		leaderField = versionField(KeyOf(leader).GroupKind)
	}
	workers := s.object
	if capi.TopologyOwned(s.object) {
		if !upgradeIsDeferred(cluster, s.object) {
			return nil, nil // The topology controller brings both to one version.
		}
		if workers, err = s.stored(ctx); workers == nil {
			return nil, err
		}
	}
	skew := skew{workers, valueAt[string](workers, kind.KubernetesVersion), valueAt[string](leader, leaderField)}
	if severity, _, _ := skew.explain(nil); severity == 0 || Ignores(leader, VersionSkew) {
		return nil, nil
	}
	skipped, err := s.skippedChecks(ctx)
	severity, fault, cure := skew.explain(skipped)
	if err != nil || severity == 0 {
		return nil, err
	}
	// Who takes a version back is not helped by the advice to upgrade.
	if from := s.loweredFrom(ctx, leader, leaderField); from != "" && skew.workersAreAhead() {
		cure = "Keep the control plane at " + from
	} else if from := s.loweredFrom(ctx, s.object, kind.KubernetesVersion); from != "" && severity == Warning && !skew.workersAreAhead() {
		cure = "Keep the workers at " + from
	}
	finding := Finding{Severity: severity, Field: kind.KubernetesVersion, Message: fault + ". " + cure, GraceEnds: GraceEnds(s.object, leader)}
	if stored, _ := s.before.Get(ctx, KeyOf(leader)); stored != nil && valueAt[string](stored, leaderField) != skew.controlPlane {
		finding.Object, finding.Field = KeyOf(leader), leaderField
	}
	return []Finding{finding}, nil
}

// loweredFrom is the version that an object has before the change, if that takes it to an older minor version. Otherwise it is "".
func (w *world) loweredFrom(ctx context.Context, object *unstructured.Unstructured, field kinds.Path) string {
	stored, _ := w.before.Get(ctx, KeyOf(object)) // It only picks the advice.
	from, _ := minor(valueAt[string](stored, field))
	if to, _ := minor(valueAt[string](object, field)); to < from {
		return valueAt[string](stored, field)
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

// explain mirrors the MachineSet controller's preflight checks, less those that are skipped. The severity is 0 if all pass.
func (s skew) explain(skipped []string) (_ Severity, fault, cure string) {
	workers, okWorkers := minor(s.workers)
	controlPlane, okControlPlane := minor(s.controlPlane)
	if !okWorkers || !okControlPlane {
		return 0, "", ""
	}
	runs := func(check clusterv1.MachineSetPreflightCheck) bool {
		return !slices.Contains(skipped, string(check)) && !slices.Contains(skipped, string(clusterv1.MachineSetPreflightCheckAll))
	}
	kind := ownerKind(s.owner)
	kubernetes := runs(clusterv1.MachineSetPreflightCheckKubernetesVersionSkew)
	kubeadm := runs(clusterv1.MachineSetPreflightCheckKubeadmVersionSkew) && refAt(s.owner, kind.BootstrapRef).target.GroupKind == kubeadmTemplateKind

	severity, consequence := Error, "it can make no Machine"
	if !kind.Cloner.UsesMachineSets() { // Only MachineSets are held back.
		severity, consequence = Warning, "Kubernetes does not support its Nodes"
	} else if capi.TopologyOwned(s.owner) { // Its upgrade is asked for, and only put off.
		severity = Warning
	}
	versions := fmt.Sprintf("%s is at %s and the control plane at %s", KeyOf(s.owner), s.workers, s.controlPlane)
	switch behind := controlPlane - workers; {
	case behind < 0 && (kubernetes || kubeadm):
		return severity, fmt.Sprintf("%s: workers may not be newer, so %s", versions, consequence), "Upgrade the control plane first"
	case behind > maxSkew && kubernetes:
		fault = fmt.Sprintf("%s: workers may be at most %d minor versions older, so %s", versions, maxSkew, consequence)
		return severity, fault, "Upgrade the workers"
	case behind > 0 && kubeadm:
		fault = fmt.Sprintf("%s: kubeadm joins only the same minor version, so %s until it follows", versions, consequence)
		return Warning, fault, "Upgrade the workers too"
	default:
		return 0, "", ""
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
	if ref := refAt(s.object, ownerKind(s.object).BootstrapRef); skipped == "" && ref.target.Name != "" {
		template, err := s.after.Get(ctx, ref.target)
		if template == nil {
			return nil, err
		}
		skipped = template.GetAnnotations()[clusterv1.MachineSetSkipPreflightChecksAnnotation]
	}
	return commaList(skipped), nil
}

// upgradeIsDeferred reports whether annotations in a topology keep one of its pools at its version.
func upgradeIsDeferred(cluster, pool *unstructured.Unstructured) bool {
	place := ownerKind(pool).Topology
	for _, entry := range itemsAt(cluster, topology.Child(place.Entry)) {
		_, holdsTheRest := entry.GetAnnotations()[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
		_, deferred := entry.GetAnnotations()[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
		if isThis := valueAt[string](entry, "name") == pool.GetLabels()[place.NameLabel]; isThis || holdsTheRest {
			return holdsTheRest || deferred
		}
	}
	return false
}
