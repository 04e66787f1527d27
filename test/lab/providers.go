package lab

import (
	"context"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capiguard/capiguard/test/lab/proc"
)

// The names of the lab's processes.
const (
	APIServer        = "kube-apiserver"
	CoreManager      = "capi-core"
	KCPManager       = "capi-kubeadm-control-plane"
	BootstrapManager = "capi-kubeadm-bootstrap"
	AWSWebhooks      = "aws-webhooks"
	Capiguard        = "capiguard"
)

// awsClusterValidator is left out. It judges nothing that is cloned, and warns
// of every AWSCluster that picks no type of load balancer, which would hide
// from --warnings-as-errors whether we are silent.
const awsClusterValidator = "validation.awscluster.infrastructure.cluster.x-k8s.io"

// provider is a program of Cluster API's, with its CRDs and webhooks.
type provider struct {
	name   string
	module string
	// dir is the folder in the module that holds main.go and config.
	dir   string
	flags []string
	// only lists the resources whose CRDs and webhooks to install. Empty means all.
	only []string
	// bare lists more resources, which get their CRD and no webhook.
	bare []string

	// lab is the folder below test/lab with the program and the module that pins it, for a provider that only some tests start.
	lab string
	// configs are the kustomizations below dir. Empty means config/default.
	configs []string

	binary, manifests string
}

func providers() []*provider {
	gates := "ClusterTopology=true,KubeadmBootstrapFormatIgnition=true"
	if !RunsV111() {
		gates += ",MachineTaintPropagation=true"
	}
	manager := []string{"--diagnostics-address=0", "--feature-gates=" + gates}
	return []*provider{
		// The default grace period of 50 s would only make the tests of an unreachable cluster slow.
		{name: CoreManager, module: capiModule, dir: "core", flags: slices.Concat(manager, []string{"--remote-connection-grace-period=20s"})},
		{name: KCPManager, module: capiModule, dir: "controlplane/kubeadm", flags: manager},
		{name: BootstrapManager, module: capiModule, dir: "bootstrap/kubeadm", flags: manager},
		{name: AWSWebhooks, module: awsModule, only: []string{"awsclusters", "awsclustertemplates", "awsmachines", "awsmachinetemplates"},
			bare: []string{"awsmachinepools"}},
	}
}

// build makes the provider's program and renders its manifests.
func (p *provider) build(ctx context.Context, b *builder) error {
	if p.lab != "" {
		return p.buildGuest(ctx, b)
	}
	wanted, name := p.module, p.name
	if version := otherCAPI(); version != "" && p.module == capiModule {
		wanted, name = wanted+"@"+version, name+"-"+version
		// Until v1.14, the core manager is at the top of the module.
		p.dir = strings.TrimPrefix(p.dir, "core")
	}
	module, err := b.moduleDir(ctx, wanted)
	if err != nil {
		return err
	}
	source := filepath.Join(module, p.dir)
	p.binary, err = b.cached(name, "building "+name, func(out string) error {
		if p.module == awsModule {
			return goBuild(ctx, b.programs(), "./aws-webhooks", out)
		}
		return b.buildOnLoopback(ctx, source, path.Join(p.module, p.dir), out)
	})
	if err != nil {
		return err
	}
	p.manifests, err = b.cached(name+".yaml", "rendering the manifests of "+name, func(out string) error {
		manifests, err := Kustomize(filepath.Join(source, "config", "default"))
		if err != nil {
			return err
		}
		return os.WriteFile(out, manifests, 0o600)
	})
	return err
}

// objects are the manifests that mean something with no kubelet.
func (p *provider) objects() ([]*unstructured.Unstructured, error) {
	manifests, err := os.ReadFile(p.manifests)
	if err != nil {
		return nil, err
	}
	objects, err := Decode(manifests)
	for _, object := range objects {
		// The API server keeps a cache of each version, served or not, and would try for ever to convert to it.
		if versions, found, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "versions"); found {
			object.Object["spec"].(map[string]any)["versions"] = slices.DeleteFunc(versions.([]any), func(version any) bool {
				return version.(map[string]any)["served"] == false
			})
		}
		if hooks, ok := object.Object["webhooks"].([]any); ok {
			object.Object["webhooks"] = slices.DeleteFunc(hooks, func(hook any) bool { return !p.serves(hook.(map[string]any)) })
		}
	}
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		switch object.GetKind() {
		case "Namespace":
			return false
		case "CustomResourceDefinition":
			resource, _, _ := strings.Cut(object.GetName(), ".")
			return p.only != nil && !slices.Contains(p.only, resource) && !slices.Contains(p.bare, resource)
		default:
			return !strings.HasSuffix(object.GetKind(), "WebhookConfiguration")
		}
	}), err
}

func (p *provider) serves(webhook map[string]any) bool {
	path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
	return webhook["name"] != awsClusterValidator &&
		(p.only == nil || slices.ContainsFunc(p.only, func(resource string) bool { return strings.HasSuffix(path+"s", "-"+resource) }))
}

// addProvider installs a provider, and returns its process, which has not started.
func (l *Lab) addProvider(ctx context.Context, p *provider, kubeconfig string) (*proc.Process, error) {
	var port, health proc.Port
	if err := proc.FreePorts(&port, &health); err != nil {
		return nil, err
	}
	objects, err := p.objects()
	if err != nil {
		return nil, err
	}
	l.WebhookPorts[p.name] = port
	return l.add(p.name, p.binary, proc.Answers(http.DefaultClient, "http://"+health.Address()+"/readyz"), append([]string{
		"--kubeconfig=" + kubeconfig,
		"--webhook-port=" + port.String(),
		"--webhook-cert-dir=" + l.CertDir(),
		"--health-addr=" + health.Address(),
	}, p.flags...)...), l.install(ctx, objects, port)
}

// awaitCRDs waits until every CRD is served, which the managers need to start.
func (l *Lab) awaitCRDs(ctx context.Context) error {
	return wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		var crds apiextensionsv1.CustomResourceDefinitionList
		if err := l.Client.List(ctx, &crds); err != nil {
			return false, err
		}
		return !slices.ContainsFunc(crds.Items, func(crd apiextensionsv1.CustomResourceDefinition) bool {
			return !slices.ContainsFunc(crd.Status.Conditions, func(c apiextensionsv1.CustomResourceDefinitionCondition) bool {
				return c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue
			})
		}), nil
	})
}

// AWSProviderDir is the source of the AWS provider, with its published templates.
func (l *Lab) AWSProviderDir(ctx context.Context) (string, error) {
	return l.builder.moduleDir(ctx, awsModule)
}
