package preflight

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controlplane/kubeadm/pkg/desiredstate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
)

var kubeadmConfigKind = bootstrapv1.GroupVersion.WithKind("KubeadmConfig")

// kubeadmMaker builds clones with the code of the control plane's own controller.
type kubeadmMaker struct {
	untyped *unstructured.Unstructured
	typed   *controlplanev1.KubeadmControlPlane
	cluster *clusterv1.Cluster
	// name is that of the Machine and of both its clones.
	name string
}

func kubeadmClones(kcp *unstructured.Unstructured, cluster *clusterv1.Cluster) (clones []clone) {
	cluster, madeUpTerms := clusterOrStandIn(kcp, cluster)
	typed, errTyped := capi.Typed[controlplanev1.KubeadmControlPlane](kcp)
	name, errName := machineName(kcp, cluster.Name, "kubeadmControlPlane", kcp.GetName())
	m := kubeadmMaker{kcp, typed, cluster, name}
	add := func(f Finding, build builder) {
		if err := errors.Join(errTyped, errName); err != nil {
			build = failing(err)
		}
		clones = append(clones, clone{Finding: f, build: build, madeUpTerms: madeUpTerms})
	}

	if ref := capi.InfrastructureRef(kcp); ref.Name != "" {
		add(fromTemplate(Infrastructure, ref), m.infraMachine)
	}
	add(Finding{Role: Bootstrap, Kind: kubeadmConfigKind.Kind}, m.config(true))
	if !graph.ValueAt[bool](kcp, "status.initialization.controlPlaneInitialized") {
		add(Finding{Role: Init, Kind: kubeadmConfigKind.Kind}, m.config(false))
	}
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		madeUpTerms = append([]string{"failureDomain", "failure domain"}, madeUpTerms...)
	}
	add(ofMachine, m.machine)
	return clones
}

func (m kubeadmMaker) infraMachine(template *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	reads := cannedReads{template: template, crdLabels: labels.Set{clusterv1.GroupVersion.String(): template.GroupVersionKind().Version}}
	return desiredstate.ComputeDesiredInfraMachine(context.Background(), reads, m.typed, m.cluster, m.name, nil)
}

// config makes upstream's edits to the untyped spec. A newer Cluster API
// has fields that our types lack, and a config without them may be invalid.
func (m kubeadmMaker) config(join bool) builder {
	return func(*unstructured.Unstructured) (*unstructured.Unstructured, error) {
		typed, err := desiredstate.ComputeDesiredKubeadmConfig(m.typed, m.cluster, join, m.name, nil)
		if err != nil {
			return nil, err
		}
		// Cluster API's own types always convert.
		config, _ := capi.Untyped(kubeadmConfigKind, typed)
		known, _ := capi.Untyped(kubeadmConfigKind, &bootstrapv1.KubeadmConfig{Spec: m.typed.Spec.KubeadmConfigSpec})
		spec, _, _ := unstructured.NestedMap(m.untyped.Object, "spec", "kubeadmConfigSpec")
		if len(spec) == 0 {
			return config, nil
		}
		whole := capi.New(kubeadmConfigKind)
		whole.Object["spec"] = spec
		return capi.CarryOver(known, config, whole)
	}
}

func (m kubeadmMaker) machine(*unstructured.Unstructured) (*unstructured.Unstructured, error) {
	// Upstream would run the naming template with no bounds, and the name is replaced below.
	unnamed := *m.typed
	unnamed.Spec.MachineNaming.Template = ""
	machine, err := desiredstate.ComputeDesiredMachine(&unnamed, m.cluster, controlPlaneDomain(m.cluster), nil)
	if err != nil {
		return nil, err
	}
	machine.Name = m.name
	machine.Spec.InfrastructureRef = cloneRef(capi.InfrastructureRef(m.untyped), m.name)
	machine.Spec.Bootstrap.ConfigRef = capi.Ref{APIGroup: kubeadmConfigKind.Group, Kind: kubeadmConfigKind.Kind, Name: m.name}
	return capi.Untyped(capi.Machine, machine)
}

// cannedReads serves the reads that upstream's code makes: the labels of a CRD, and a template that may not be stored yet.
type cannedReads struct {
	client.Client
	template  *unstructured.Unstructured
	crdLabels map[string]string
}

func (c cannedReads) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if template, ok := into.(*unstructured.Unstructured); ok && c.template != nil {
		template.Object = c.template.Object
	} else {
		into.SetLabels(c.crdLabels)
	}
	return nil
}
