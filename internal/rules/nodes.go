package rules

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/startup"
)

// Nodes are those that an owner makes. The zero value has no settings.
type Nodes struct {
	// Title names the owner in a message.
	Title string
	Owner *unstructured.Unstructured
	// Config is the bootstrap template or config that Owner refers to. It is nil if there is none, or if Owner has one inline.
	Config *unstructured.Unstructured
	// ClusterIsUp says that the control plane is initialised.
	ClusterIsUp bool
}

func nodesOf(ctx context.Context, objects graph.Reader, owner *unstructured.Unstructured) (nodes Nodes, err error) {
	nodes = Nodes{Title: graph.KeyOf(owner).String(), Owner: owner}
	if config := graph.ReferenceAt(owner, graph.OwnerKind(owner).BootstrapRef).Target; isKubeadmConfig(config) {
		nodes.Config, err = objects.Get(ctx, config)
	}
	return nodes, err
}

func isKubeadmConfig(key graph.Key) bool {
	return key.Group == bootstrapv1.GroupVersion.Group && strings.TrimSuffix(key.Kind, "Template") == "KubeadmConfig"
}

func specOf(config *unstructured.Unstructured) kinds.Path {
	if kinds.IsTemplate(config.GetKind()) {
		return "spec.template.spec"
	}
	return "spec"
}

// Findings are the settings with which the nodes will not start. Before gives the same nodes without the change, and is called
// only if there are some. An error that those have too gets an excuse. With onlyNew, a warning that they have too is left out.
func (n Nodes) Findings(onlyNew bool, before func() Nodes) (findings []finding.Finding, _ error) {
	problems, err := n.problemsAt(n.version())
	if problems = slices.DeleteFunc(problems, func(p startup.Problem) bool { return p.Deprecated }); len(problems) == 0 {
		return nil, err
	}
	old := before()
	known, _ := old.problemsAt(old.version())
	for _, p := range problems {
		f := n.finding(p, n.version())
		if slices.ContainsFunc(known, p.IsLike) {
			if onlyNew && f.Severity == finding.Warning {
				continue
			}
			f.Excuse = "it had this fault before this change too"
		}
		findings = append(findings, f)
	}
	return findings, nil
}

func (n Nodes) version() string {
	if n.Owner == nil {
		return ""
	}
	return graph.ValueAt[string](n.Owner, graph.OwnerKind(n.Owner).KubernetesVersion)
}

// settings says which object has kubeadm's configuration, and where.
func (n Nodes) settings() (*unstructured.Unstructured, kinds.Path) {
	if n.Config != nil {
		return n.Config, specOf(n.Config)
	}
	return n.Owner, graph.OwnerKind(n.Owner).InlineBootstrap
}

// kubeadmConfig converts a template or a config that is written in v1beta1, which admission and a file give as it is.
func (n Nodes) kubeadmConfig() (config bootstrapv1.KubeadmConfigSpec, _ error) {
	holder, path := n.settings()
	spec := graph.ValueAt[map[string]any](holder, path)
	if kind := holder.GroupVersionKind(); n.Config != nil && kind.Version != bootstrapv1.GroupVersion.Version {
		template := capi.New(kubeadmTemplateKind.WithVersion(kind.Version))
		template.Object["spec"] = map[string]any{"template": map[string]any{"spec": spec}}
		converted, err := convert.To(context.Background(), template, bootstrapv1.GroupVersion.Version) // It makes no request.
		if err != nil {
			return config, err
		}
		spec = graph.ValueAt[map[string]any](converted, specOf(converted))
	}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &config)
	return config, err
}

func (n Nodes) problemsAt(version string) ([]startup.Problem, error) {
	if n.Owner == nil || n.Config != nil && Ignores(n.Config, WillNotStart) {
		return nil, nil
	}
	kind := graph.OwnerKind(n.Owner)
	// K3s, RKE2, k0s and Talos add arguments of their own, rewrite some, and run their own builds.
	if bootstrap := cmp.Or(kind.BootstrapConfig, graph.ReferenceAt(n.Owner, kind.BootstrapRef).Target.GroupKind); bootstrap.Kind != "" &&
		!isKubeadmConfig(graph.Key{GroupKind: bootstrap}) {
		return nil, NotCovered{fmt.Errorf("the settings of a %s", bootstrap.Kind)}
	}
	config, err := n.kubeadmConfig()
	if err != nil {
		return nil, NotCovered{fmt.Errorf("the settings of %s, which are not well formed", n.Title)}
	}
	node := startup.Node{Config: config, Version: version, IsControlPlane: kind.Role == kinds.ControlPlane, ClusterIsUp: n.ClusterIsUp}
	problems, err := startup.Judge(node)
	if err != nil {
		return nil, NotCovered{err}
	}
	return problems, nil
}

func (n Nodes) finding(p startup.Problem, version string) finding.Finding {
	holder, path := n.settings()
	f := finding.Finding{
		Severity: finding.Error, Reason: WillNotStart, Object: graph.KeyOf(n.Owner), Cluster: capi.ClusterName(n.Owner),
		Field: path.Child(p.Field),
	}
	place := p.List()
	if n.Config != nil {
		// The name of a topology's template is random, and its user knows the class's.
		name := cmp.Or(holder.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation], holder.GetName())
		f.FieldOf, place = graph.KeyOf(holder), place+" of "+holder.GetKind()+" "+name
	}
	setting := fmt.Sprintf("%s %s (in %s)", p.Setting, p.Fault, place)
	switch {
	case p.Deprecated:
		f.Severity, f.Reason = finding.Warning, DeprecatedSetting
		f.Message = fmt.Sprintf("on the nodes of %s, %s %s still starts, but %s. %s", n.Title, p.Program, version, setting, p.Cure)
	case p.Doubt != "":
		f.Severity = finding.Warning
		f.Message = fmt.Sprintf("on the nodes of %s, %s %s may not start: %s, though %s. %s", n.Title, p.Program,
			version, setting, p.Doubt, p.Cure)
	default:
		f.Message = fmt.Sprintf("on the nodes of %s, %s %s will not start: %s. %s", n.Title, p.Program, version, setting, p.Cure)
	}
	return f
}
