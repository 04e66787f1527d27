package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// Guest is a provider that the lab starts without. A test that needs one adds it.
type Guest string

// The guests. Azure and GCP bring their webhooks, K3s its control plane's controller too, and K0s only its CRDs.
const (
	Azure Guest = "azure"
	GCP   Guest = "gcp"
	K3s   Guest = "k3s"
	K0s   Guest = "k0s"
)

func (g Guest) provider() *provider {
	return map[Guest]*provider{
		Azure: {
			name: "azure", lab: "azure", module: "sigs.k8s.io/cluster-api-provider-azure", configs: []string{"config/capz"},
			only: []string{"azureclusters", "azureclustertemplates", "azuremachines", "azuremachinetemplates"}, bare: []string{
				"azureclusteridentities", "azuremachinepools",
			},
		},
		GCP: {
			name: "gcp", lab: "gcp", module: "sigs.k8s.io/cluster-api-provider-gcp", configs: []string{"config/default"},
			only: []string{"gcpclusters", "gcpclustertemplates", "gcpmachines", "gcpmachinetemplates"},
		},
		K3s: {name: "k3s", lab: "k3s", module: "github.com/k3s-io/cluster-api-k3s", configs: []string{
			"bootstrap/config/default", "controlplane/config/default",
		}},
		// Only its files are read, so no go.mod requires it.
		K0s: {name: "k0s", lab: "programs", module: "github.com/k0sproject/k0smotron@v1.10.9", configs: []string{
			"config/clusterapi/bootstrap/crd", "config/clusterapi/controlplane/crd",
		}},
	}[g]
}

func (b *builder) labModule(name string) string { return filepath.Join(b.root, "test", "lab", name) }

// SourceOf is the folder of a guest's module, with its published templates.
func (l *Lab) SourceOf(ctx context.Context, guest Guest) (string, error) {
	return l.builder.sourceOf(ctx, guest.provider())
}

func (b *builder) sourceOf(ctx context.Context, p *provider) (string, error) {
	return moduleDir(ctx, b.labModule(p.lab), p.module)
}

// buildGuest leaves it to Go's cache to know what is up to date.
func (p *provider) buildGuest(ctx context.Context, b *builder) error {
	source, err := b.sourceOf(ctx, p)
	if err != nil {
		return err
	}
	if p.manifests, err = b.cached(filepath.Base(source)+".yaml", "rendering the manifests of "+p.name, func(out string) error {
		var all []byte
		for _, config := range p.configs {
			manifests, err := Kustomize(filepath.Join(source, config))
			if err != nil {
				return err
			}
			all = fmt.Appendf(all, "---\n%s", manifests)
		}
		return os.WriteFile(out, all, 0o600)
	}); err != nil || p.name == string(K0s) {
		return err
	}
	p.binary, err = b.labProgram(ctx, p.lab)
	return err
}

func (b *builder) labProgram(ctx context.Context, name string) (string, error) {
	binary := filepath.Join(b.root, "bin", ".lab", name)
	return binary, b.step("building "+name, func() error { return goBuild(ctx, b.labModule(name), ".", binary) })
}

// Visit is a guest that is installed.
type Visit struct {
	lab     *Lab
	objects []*unstructured.Unstructured
	process *proc.Process
	port    proc.Port
}

// Host installs a guest's CRDs and webhooks, and starts its program.
func (l *Lab) Host(ctx context.Context, guest Guest) (*Visit, error) {
	p := guest.provider()
	if err := p.build(ctx, l.builder); err != nil {
		return nil, err
	}
	objects, errObjects := p.objects()
	process, err := l.addProvider(ctx, p, l.path("capi.kubeconfig"))
	if err := cmp.Or(errObjects, err, l.awaitCRDs(ctx)); err != nil {
		return nil, err
	}
	visit := &Visit{lab: l, objects: objects, process: process, port: l.WebhookPorts[p.name]}
	if p.binary == "" {
		return visit, nil
	}
	return visit, process.Start(ctx)
}

// SetWebhooks removes the guest's webhook configurations, or puts them back.
func (v *Visit) SetWebhooks(ctx context.Context, installed bool) (err error) {
	for _, object := range v.objects {
		switch {
		case !strings.HasSuffix(object.GetKind(), "WebhookConfiguration"):
		case installed:
			err = errors.Join(err, v.lab.install(ctx, []*unstructured.Unstructured{object.DeepCopy()}, v.port))
		default:
			err = errors.Join(err, client.IgnoreNotFound(v.lab.Client.Delete(ctx, object)))
		}
	}
	return err
}

// End removes the guest, with all the objects of its kinds.
func (v *Visit) End(ctx context.Context) error {
	defer v.process.Kill()
	err := v.SetWebhooks(ctx, false)
	for _, crd := range v.objects {
		if crd.GetKind() == capi.CRD.Kind {
			err = errors.Join(err, v.lab.RemoveCRD(ctx, crd.GetName()))
		}
	}
	return err
}

// RemoveCRD deletes a kind, and lifts the finalizers that would hold its objects.
func (l *Lab) RemoveCRD(ctx context.Context, name string) error {
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := l.Client.Delete(ctx, crd); err != nil {
		return client.IgnoreNotFound(err)
	}
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		if err := l.Client.Get(ctx, client.ObjectKeyFromObject(crd), crd); err != nil {
			return true, client.IgnoreNotFound(err)
		}
		held := capi.NewList(schema.GroupVersionKind{Group: crd.Spec.Group, Version: crd.Status.StoredVersions[0], Kind: crd.Spec.Names.Kind})
		_ = l.Client.List(ctx, held) // The kind may be gone by now.
		for i := range held.Items {
			// The next round tries again.
			_ = l.Client.Patch(ctx, &held.Items[i], client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
		}
		return false, nil
	})
}

// StartGatekeeper serves Gatekeeper's webhook with the rules in a folder, and returns its URL.
func (l *Lab) StartGatekeeper(ctx context.Context, rules string) (_ *proc.Process, url string, _ error) {
	const name = "gatekeeper"
	var port, health proc.Port
	binary, err := l.builder.labProgram(ctx, name)
	if err := errors.Join(err, proc.FreePorts(&port, &health)); err != nil {
		return nil, "", err
	}
	process := l.add(name, binary, proc.Answers(http.DefaultClient, "http://"+health.Address()+"/readyz"),
		"--kubeconfig="+l.Kubeconfig(), "--webhook-port="+port.String(), "--webhook-cert-dir="+l.CertDir(),
		"--health-addr="+health.Address(), "--rules="+rules)
	return process, "https://" + port.Address() + "/v1/admit", process.Start(ctx)
}
