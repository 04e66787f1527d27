package preflight

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controlplane/kubeadm/pkg/desiredstate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

var kubeadmConfigKind = bootstrapv1.GroupVersion.WithKind("KubeadmConfig")

// controlPlane builds clones with the code of the control plane's own controller.
type controlPlane struct {
	untyped *unstructured.Unstructured
	typed   *controlplanev1.KubeadmControlPlane
	cluster *clusterv1.Cluster
	// name is that of the Machine and of both its clones.
	name string
}

func planKubeadm(kcp *unstructured.Unstructured, cluster *clusterv1.Cluster) []clone {
	cluster, madeUpTerms := clusterOrStandIn(kcp, cluster)
	load := sync.OnceValues(func() (*controlPlane, error) {
		typed, errTyped := capi.Typed[controlplanev1.KubeadmControlPlane](kcp)
		name, errName := machineName(kcp, cluster.Name, "kubeadmControlPlane", kcp.GetName())
		return &controlPlane{untyped: kcp, typed: typed, cluster: cluster, name: name}, errors.Join(errTyped, errName)
	})
	planned := func(f Finding, build func(*controlPlane, context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error)) clone {
		return clone{Finding: f, madeUpTerms: madeUpTerms, build: func(ctx context.Context, template *unstructured.Unstructured) (*unstructured.Unstructured, error) {
			cp, err := load()
			if err != nil {
				return nil, err
			}
			return build(cp, ctx, template)
		}}
	}

	var clones []clone
	if ref := capi.InfrastructureRef(kcp); ref.Name != "" {
		clones = append(clones, planned(fromTemplate(Infrastructure, ref), (*controlPlane).infraMachine))
	}
	clones = append(clones, planned(Finding{Role: Bootstrap, Kind: kubeadmConfigKind.Kind}, (*controlPlane).joinConfig))
	if initialized, _, _ := unstructured.NestedBool(kcp.Object, "status", "initialization", "controlPlaneInitialized"); !initialized {
		clones = append(clones, planned(Finding{Role: Init, Kind: kubeadmConfigKind.Kind}, (*controlPlane).initConfig))
	}
	machine := planned(Finding{Role: Machine, Kind: capi.Machine.Kind}, (*controlPlane).machine)
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		machine.madeUpTerms = append([]string{"failureDomain", "failure domain"}, madeUpTerms...)
	}
	return append(clones, machine)
}

func (cp *controlPlane) infraMachine(ctx context.Context, template *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return desiredstate.ComputeDesiredInfraMachine(ctx, oneTemplate{template: template}, cp.typed, cp.cluster, cp.name, nil)
}

func (cp *controlPlane) joinConfig(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return cp.kubeadmConfig(true)
}

func (cp *controlPlane) initConfig(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return cp.kubeadmConfig(false)
}

// kubeadmConfig makes upstream's edits to the untyped spec. A newer Cluster API
// has fields that our types lack, and a config without them may be invalid.
func (cp *controlPlane) kubeadmConfig(join bool) (*unstructured.Unstructured, error) {
	typed, err := desiredstate.ComputeDesiredKubeadmConfig(cp.typed, cp.cluster, join, cp.name, nil)
	if err != nil {
		return nil, err
	}
	config, err := capi.Untyped(kubeadmConfigKind, typed)
	if err != nil {
		return nil, err
	}
	rawConfigSpec, _, _ := unstructured.NestedMap(cp.untyped.Object, "spec", "kubeadmConfigSpec")
	known, err := capi.Untyped(kubeadmConfigKind, &bootstrapv1.KubeadmConfig{Spec: cp.typed.Spec.KubeadmConfigSpec})
	if err != nil || len(rawConfigSpec) == 0 {
		return config, err
	}
	whole := capi.New(kubeadmConfigKind)
	whole.Object["spec"] = rawConfigSpec
	return capi.CarryOver(known, config, whole)
}

func (cp *controlPlane) machine(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	// Upstream would run the naming template with no bounds, and the name is replaced below.
	unnamed := *cp.typed
	unnamed.Spec.MachineNaming.Template = ""
	machine, err := desiredstate.ComputeDesiredMachine(&unnamed, cp.cluster, controlPlaneDomain(cp.cluster), nil)
	if err != nil {
		return nil, err
	}
	machine.Name = cp.name
	machine.Spec.InfrastructureRef = cloneRef(capi.InfrastructureRef(cp.untyped), cp.name)
	machine.Spec.Bootstrap.ConfigRef = capi.Ref{APIGroup: kubeadmConfigKind.Group, Kind: kubeadmConfigKind.Kind, Name: cp.name}
	return capi.Untyped(capi.Machine, machine)
}

// oneTemplate serves the two reads that upstream makes to clone a template: the
// metadata of its CRD, and the template. The template may not be stored yet.
type oneTemplate struct {
	client.Client
	template *unstructured.Unstructured
}

func (o oneTemplate) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if template, ok := into.(*unstructured.Unstructured); ok {
		template.Object = o.template.Object
	} else {
		into.SetLabels(map[string]string{clusterv1.GroupVersion.String(): o.template.GroupVersionKind().Version})
	}
	return nil
}
