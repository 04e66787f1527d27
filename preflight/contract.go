package preflight

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// planByContract imitates what Cluster API's contract promises of an owner, and what its kind adds to that.
func planByContract(kind *kinds.Kind, owner *unstructured.Unstructured, cluster *clusterv1.Cluster) []clone {
	cluster, madeUpTerms := clusterOrStandIn(owner, cluster)
	m := machineMaker{
		kind: kind, owner: owner, cluster: cluster.Name, parent: referenceTo(owner),
		machineSpec: map[string]any{"version": capi.KubernetesVersion(owner), "bootstrap": map[string]any{"dataSecretName": standIn}},
		labels:      labels.Merge(labels.Set{clusterv1.ClusterNameLabel: cluster.Name}, kind.Clones.Labels),
	}
	if kind.Role == kinds.ControlPlane {
		m.labels[clusterv1.MachineControlPlaneLabel] = ""
	}
	if kind.MachineLabel != "" {
		m.labels[kind.MachineLabel] = format.MustFormatValue(owner.GetName())
	}
	madeUpInMachine := []string{"bootstrap", "failureDomain", "failure domain"}
	if !kind.Clones.Compared {
		// Controllers differ in what they put there.
		madeUpTerms = append(madeUpTerms, clusterv1.MachineControlPlaneNameLabel, "metadata.name")
	}
	clones := m.clones(madeUpTerms, madeUpInMachine)
	machine := len(clones) - 1
	clones[machine].build = func(ctx context.Context, _ *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return m.machineByContract(ctx, cluster)
	}
	if !kind.BootstrapConfig.Empty() {
		clones = slices.Insert(clones, machine, clone{
			Finding: Finding{Role: Bootstrap, Kind: kind.BootstrapConfig.Kind}, build: m.bootstrapConfig,
			madeUpTerms: madeUpTerms, madeFrom: kind.BootstrapConfig, imitated: !kind.Clones.Compared,
		})
	}
	for i := range clones {
		clones[i].pruned = !kind.Clones.ByApply
	}
	return clones
}

// bootstrapConfig fills an empty config with the owner's inline configuration.
func (m machineMaker) bootstrapConfig(_ context.Context, config *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	metadata, err := m.metadata()
	config.SetNamespace(m.owner.GetNamespace())
	config.SetName(metadata.Name)
	config.SetLabels(metadata.Labels)
	config.SetOwnerReferences([]metav1.OwnerReference{m.parent})
	if !m.kind.Clones.AnnotatesOnlyMachine {
		config.SetAnnotations(metadata.Annotations)
	}
	spec := map[string]any{}
	inline, _ := m.kind.InlineBootstrap.In(m.owner.Object).(map[string]any)
	for name, value := range inline {
		if names := append(m.kind.InlineBootstrap.Names(), name); m.kind.Has(names, kinds.Secret) && m.kind.Has(names, kinds.Cloned) {
			spec[name] = value
		}
	}
	config.Object["spec"] = spec
	return config, err
}

func (m machineMaker) machineByContract(ctx context.Context, cluster *clusterv1.Cluster) (*unstructured.Unstructured, error) {
	machine, err := m.machine(ctx, nil)
	if err != nil {
		return nil, err
	}
	machine.SetFinalizers(nil)
	spec := machine.Object["spec"].(map[string]any)
	if domain := controlPlaneDomain(cluster); domain != "" && m.kind.Role == kinds.ControlPlane {
		spec["failureDomain"] = domain
	}
	if config := m.kind.BootstrapConfig; !config.Empty() {
		spec["bootstrap"] = map[string]any{"configRef": untypedRef(capi.Ref{APIGroup: config.Group, Kind: config.Kind, Name: machine.GetName()})}
	}
	if template := capi.InfrastructureRef(m.owner); m.kind.Clones.NamedAfterTemplate {
		spec["infrastructureRef"] = untypedRef(cloneRef(template, shorten(template.Name+"-"+machineSuffix, machineSuffix)))
	}
	for from, to := range m.kind.Clones.Timeouts {
		if timeout, invalid := time.ParseDuration(capi.StringAt(m.owner, from)); invalid == nil {
			err = errors.Join(err, unstructured.SetNestedField(spec, int64(timeout.Seconds()), to.Names()...))
		}
	}
	for key, path := range m.kind.Clones.MachineAnnotations {
		value, _ := path.In(m.owner.Object).(map[string]any)
		if value == nil {
			value = map[string]any{}
		}
		text, errText := json.Marshal(value)
		machine.SetAnnotations(labels.Merge(labels.Set{key: string(text)}, machine.GetAnnotations()))
		err = errors.Join(err, errText)
	}
	return machine, err
}

// controlPlaneDomain is the first failure domain that takes a control plane's Machine, or "".
func controlPlaneDomain(cluster *clusterv1.Cluster) string {
	for _, domain := range cluster.Status.FailureDomains {
		if ptr.Deref(domain.ControlPlane, false) {
			return domain.Name
		}
	}
	return ""
}
