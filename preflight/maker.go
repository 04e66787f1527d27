package preflight

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

func untypedRef(ref capi.Ref) map[string]any {
	return map[string]any{"apiGroup": ref.APIGroup, "kind": ref.Kind, "name": ref.Name}
}

// machineMaker imitates a controller that clones an owner's templates as they are, and makes a Machine for the clones.
type machineMaker struct {
	kind    *kinds.Kind
	owner   *unstructured.Unstructured
	cluster string
	// parent is the controller of the Machine, and namingVariable is what a naming template calls it.
	parent         metav1.OwnerReference
	namingVariable string
	// labels are those that the controller adds to the owner's.
	labels map[string]string
	// machineSpec is that of the Machine, but for its Cluster and its references.
	machineSpec map[string]any
}

// machineSetMaker imitates an owner that is a MachineSet.
func machineSetMaker(kind *kinds.Kind, owner *unstructured.Unstructured) machineMaker {
	cluster := capi.ClusterName(owner)
	return machineMaker{
		kind: kind, owner: owner, cluster: cluster, parent: referenceTo(owner), namingVariable: "machineSet",
		machineSpec: graph.ValueAt[map[string]any](owner, kind.MachineTemplate.Child("spec")),
		labels:      map[string]string{clusterv1.ClusterNameLabel: cluster, kind.MachineLabel: format.MustFormatValue(owner.GetName())},
	}
}

// deploymentClones imitates the MachineSet that an owner would make.
func deploymentClones(kind *kinds.Kind, owner *unstructured.Unstructured) []clone {
	set := generatedName(owner.GetName(), machineSetSuffix)
	madeUpTerms := []string{set}
	if owner.GetName() == standIn {
		madeUpTerms = append(madeUpTerms, standIn, "label", "annotation", "metadata.name")
	}
	m := machineSetMaker(kind, owner)
	m.parent = metav1.OwnerReference{APIVersion: capi.MachineSet.GroupVersion().String(), Kind: capi.MachineSet.Kind, Name: set}
	m.labels = map[string]string{
		clusterv1.MachineDeploymentUniqueLabel: "1000000000-" + machineSetSuffix, // A 32-bit hash, then the set's suffix.
		clusterv1.MachineSetNameLabel:          set,
		kind.MachineLabel:                      owner.GetName(),
	}
	return m.clones(madeUpTerms)
}

// referenceTo is the owner reference that leads to an owner.
func referenceTo(owner *unstructured.Unstructured) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()}
}

// clones ends with the Machine.
func (m machineMaker) clones(madeUpTerms []string) (clones []clone) {
	if ref := capi.InfrastructureRef(m.owner); ref.Name != "" {
		clones = append(clones, clone{Finding: fromTemplate(Infrastructure, ref), build: m.cloneTemplate, madeUpTerms: madeUpTerms})
	}
	if ref := capi.BootstrapRef(m.owner); ref.Name != "" {
		clones = append(clones, clone{Finding: fromTemplate(Bootstrap, ref), build: m.cloneTemplate, madeUpTerms: madeUpTerms})
	}
	return append(clones, clone{Finding: ofMachine, build: m.machine, madeUpTerms: madeUpTerms})
}

// newObject has the name, labels and annotations that each Machine and both its clones get.
func (m machineMaker) newObject(kind schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	name, err := machineName(m.owner, m.cluster, m.namingVariable, m.parent.Name)
	template := unstructured.Unstructured{Object: graph.ValueAt[map[string]any](m.owner, m.kind.MachineTemplate)}
	object := capi.New(kind)
	object.SetNamespace(m.owner.GetNamespace())
	object.SetName(name)
	object.SetLabels(labels.Merge(template.GetLabels(), m.labels))
	object.SetOwnerReferences([]metav1.OwnerReference{m.parent})
	if kind == capi.Machine || !m.kind.Clones.AnnotatesOnlyMachine {
		object.SetAnnotations(template.GetAnnotations())
	}
	return object, err
}

func (m machineMaker) cloneTemplate(template *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	clone, err := m.newObject(template.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	if m.kind.Clones.NamedAfterTemplate {
		clone.SetName(generatedName(template.GetName(), machineSuffix))
	}
	return external.GenerateTemplate(&external.GenerateTemplateInput{
		Template:    template,
		TemplateRef: &corev1.ObjectReference{APIVersion: template.GetAPIVersion(), Kind: template.GetKind(), Name: template.GetName()},
		Namespace:   clone.GetNamespace(), Name: clone.GetName(), Labels: clone.GetLabels(), Annotations: clone.GetAnnotations(),
		ClusterName: m.cluster, OwnerRef: &m.parent,
	})
}

func (m machineMaker) machine(*unstructured.Unstructured) (*unstructured.Unstructured, error) {
	m.parent.Controller = new(true)
	machine, err := m.newObject(capi.Machine)
	if err != nil {
		return nil, err
	}
	if m.machineSpec == nil {
		return nil, fmt.Errorf("%s.spec is missing", m.kind.MachineTemplate)
	}
	machine.SetFinalizers([]string{clusterv1.MachineFinalizer})
	spec := runtime.DeepCopyJSON(m.machineSpec)
	machine.Object["spec"] = spec
	spec["clusterName"] = m.cluster
	spec["infrastructureRef"] = untypedRef(cloneRef(capi.InfrastructureRef(m.owner), machine.GetName()))
	if ref := capi.BootstrapRef(m.owner); ref.Name != "" {
		err = unstructured.SetNestedMap(spec, untypedRef(cloneRef(ref, machine.GetName())), "bootstrap", "configRef")
	}
	return machine, err
}

// contractClones imitates what Cluster API's contract promises of an owner, and what its kind adds to that.
func contractClones(kind *kinds.Kind, owner *unstructured.Unstructured, cluster *clusterv1.Cluster) []clone {
	cluster, madeUpTerms := clusterOrStandIn(owner, cluster)
	m := machineMaker{
		kind: kind, owner: owner, cluster: cluster.Name, parent: referenceTo(owner),
		machineSpec: map[string]any{"version": capi.KubernetesVersion(owner), "bootstrap": map[string]any{"dataSecretName": standIn}},
		labels:      labels.Merge(labels.Set{clusterv1.ClusterNameLabel: cluster.Name}, kind.Clones.Labels),
	}
	if kind.Role == kinds.ControlPlane {
		m.labels[clusterv1.MachineControlPlaneLabel] = ""
		if domain := controlPlaneDomain(cluster); domain != "" {
			m.machineSpec["failureDomain"] = domain
		}
	}
	if kind.MachineLabel != "" {
		m.labels[kind.MachineLabel] = format.MustFormatValue(owner.GetName())
	}
	if !kind.Clones.Compared {
		// Controllers differ in what they put there.
		madeUpTerms = append(madeUpTerms, clusterv1.MachineControlPlaneNameLabel, "metadata.name")
	}
	clones := m.clones(madeUpTerms)
	machine := len(clones) - 1
	clones[machine].madeUpTerms = append([]string{"bootstrap", "failureDomain", "failure domain"}, madeUpTerms...)
	clones[machine].build = m.machineByContract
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
func (m machineMaker) bootstrapConfig(empty *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	config, err := m.newObject(empty.GroupVersionKind())
	spec := map[string]any{}
	for name, value := range graph.ValueAt[map[string]any](m.owner, m.kind.InlineBootstrap) {
		if names := append(m.kind.InlineBootstrap.Names(), name); m.kind.Has(names, kinds.Secret) && m.kind.Has(names, kinds.Cloned) {
			spec[name] = value
		}
	}
	config.Object["spec"] = spec
	return config, err
}

func (m machineMaker) machineByContract(*unstructured.Unstructured) (*unstructured.Unstructured, error) {
	machine, err := m.machine(nil)
	if err != nil {
		return nil, err
	}
	machine.SetFinalizers(nil)
	spec := machine.Object["spec"].(map[string]any)
	if config := m.kind.BootstrapConfig; !config.Empty() {
		spec["bootstrap"] = map[string]any{"configRef": untypedRef(capi.Ref{APIGroup: config.Group, Kind: config.Kind, Name: machine.GetName()})}
	}
	if template := capi.InfrastructureRef(m.owner); m.kind.Clones.NamedAfterTemplate {
		spec["infrastructureRef"] = untypedRef(cloneRef(template, generatedName(template.Name, machineSuffix)))
	}
	for from, to := range m.kind.Clones.Timeouts {
		if timeout, invalid := time.ParseDuration(capi.StringAt(m.owner, from)); invalid == nil {
			err = errors.Join(err, unstructured.SetNestedField(spec, int64(timeout.Seconds()), to.Names()...))
		}
	}
	for key, path := range m.kind.Clones.MachineAnnotations {
		text := []byte("{}")
		if value := graph.ValueAt[map[string]any](m.owner, path); value != nil {
			text, _ = json.Marshal(value) // It was decoded from JSON.
		}
		machine.SetAnnotations(labels.Merge(labels.Set{key: string(text)}, machine.GetAnnotations()))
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
