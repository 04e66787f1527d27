package preflight

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capiguard/capiguard/internal/capi"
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
	spec, _ := kind.MachineTemplate.Child("spec").In(owner.Object).(map[string]any)
	return machineMaker{
		kind: kind, owner: owner, cluster: capi.ClusterName(owner), machineSpec: spec, parent: referenceTo(owner), namingVariable: "machineSet",
		labels: map[string]string{clusterv1.ClusterNameLabel: capi.ClusterName(owner), kind.MachineLabel: format.MustFormatValue(owner.GetName())},
	}
}

// planByMachineSet imitates the MachineSet that an owner would make.
func planByMachineSet(kind *kinds.Kind, owner *unstructured.Unstructured) []clone {
	set := shorten(owner.GetName()+"-"+machineSetSuffix, machineSetSuffix)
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
	return m.clones(madeUpTerms, nil)
}

// referenceTo is the owner reference that leads to an owner.
func referenceTo(owner *unstructured.Unstructured) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()}
}

// clones takes the terms for what is made up in all of them, and in the Machine alone.
func (m machineMaker) clones(madeUpTerms, madeUpInMachine []string) (clones []clone) {
	if ref := capi.InfrastructureRef(m.owner); ref.Name != "" {
		clones = append(clones, clone{Finding: fromTemplate(Infrastructure, ref), build: m.cloneTemplate, madeUpTerms: madeUpTerms})
	}
	if ref := capi.BootstrapRef(m.owner); ref.Name != "" {
		clones = append(clones, clone{Finding: fromTemplate(Bootstrap, ref), build: m.cloneTemplate, madeUpTerms: madeUpTerms})
	}
	return append(clones, clone{Finding: Finding{Role: Machine, Kind: capi.Machine.Kind}, build: m.machine, madeUpTerms: slices.Concat(madeUpTerms, madeUpInMachine)})
}

// metadata is what each Machine and both its clones get.
func (m machineMaker) metadata() (metav1.ObjectMeta, error) {
	name, err := machineName(m.owner, m.cluster, m.namingVariable, m.parent.Name)
	own, _, _ := unstructured.NestedStringMap(m.owner.Object, m.kind.MachineTemplate.Child("metadata.labels").Names()...)
	annotations, _, _ := unstructured.NestedStringMap(m.owner.Object, m.kind.MachineTemplate.Child("metadata.annotations").Names()...)
	return metav1.ObjectMeta{Name: name, Labels: labels.Merge(own, m.labels), Annotations: annotations}, err
}

func (m machineMaker) cloneTemplate(_ context.Context, template *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	metadata, err := m.metadata()
	if err != nil {
		return nil, err
	}
	if m.kind.Clones.NamedAfterTemplate {
		metadata.Name = shorten(template.GetName()+"-"+machineSuffix, machineSuffix)
	}
	if m.kind.Clones.AnnotatesOnlyMachine {
		metadata.Annotations = nil
	}
	return external.GenerateTemplate(&external.GenerateTemplateInput{
		Template:    template,
		TemplateRef: &corev1.ObjectReference{APIVersion: template.GetAPIVersion(), Kind: template.GetKind(), Name: template.GetName()},
		Namespace:   m.owner.GetNamespace(),
		Name:        metadata.Name,
		ClusterName: m.cluster,
		OwnerRef:    &m.parent,
		Labels:      metadata.Labels,
		Annotations: metadata.Annotations,
	})
}

func (m machineMaker) machine(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	metadata, err := m.metadata()
	if err != nil {
		return nil, err
	}
	if m.machineSpec == nil {
		return nil, fmt.Errorf("%s.spec is missing", m.kind.MachineTemplate)
	}
	spec := runtime.DeepCopyJSON(m.machineSpec)
	spec["clusterName"] = m.cluster
	spec["infrastructureRef"] = untypedRef(cloneRef(capi.InfrastructureRef(m.owner), metadata.Name))
	if ref := capi.BootstrapRef(m.owner); ref.Name != "" {
		if err := unstructured.SetNestedMap(spec, untypedRef(cloneRef(ref, metadata.Name)), "bootstrap", "configRef"); err != nil {
			return nil, err
		}
	}

	controller := m.parent
	controller.Controller = new(true)
	machine := capi.New(capi.Machine)
	machine.SetNamespace(m.owner.GetNamespace())
	machine.SetName(metadata.Name)
	machine.SetLabels(metadata.Labels)
	machine.SetAnnotations(metadata.Annotations)
	machine.SetFinalizers([]string{clusterv1.MachineFinalizer})
	machine.SetOwnerReferences([]metav1.OwnerReference{controller})
	machine.Object["spec"] = spec
	return machine, nil
}
