package lab

import (
	"context"
	"net/http"
	"os"
	"path/filepath"

	"github.com/capiguard/capiguard/test/lab/proc"
)

// The lab starts without these. A test that needs one adds it.
const (
	certManagerModule = "github.com/cert-manager/cert-manager"
	// Only its CRDs are read, so no go.mod requires it.
	prometheusOperatorModule = "github.com/prometheus-operator/prometheus-operator@v0.92.1"
)

// StartCertManager installs cert-manager's CRDs and runs its controllers. Its own admission webhook does not run.
func (l *Lab) StartCertManager(ctx context.Context) (*proc.Process, error) {
	const name = "cert-manager"
	binary := l.path("bin", name)
	var health proc.Port
	if err := proc.FreePorts(&health); err != nil {
		return nil, err
	}
	if err := l.builder.step("building "+name, func() error { return goBuild(ctx, l.builder.programs(), "./"+name, binary) }); err != nil {
		return nil, err
	}
	if err := l.installCRDs(ctx, certManagerModule, "deploy/crds/cert-manager.io_",
		"certificates", "certificaterequests", "issuers", "clusterissuers"); err != nil {
		return nil, err
	}
	process := l.add(name, binary, proc.Answers(http.DefaultClient, "http://"+health.Address()+"/readyz"),
		"--kubeconfig="+l.Kubeconfig(), "--health-addr="+health.Address())
	return process, process.Start(ctx)
}

// Clusterctl builds clusterctl, and returns its path.
func (l *Lab) Clusterctl(ctx context.Context) (string, error) {
	return l.builder.cached("clusterctl", "building clusterctl", func(out string) error {
		return goBuild(ctx, l.builder.programs(), capiModule+"/cmd/clusterctl", out)
	})
}

// Flux builds a program that applies manifests with Flux's library, and returns its path.
func (l *Lab) Flux(ctx context.Context) (string, error) {
	binary := l.path("bin", "flux")
	return binary, l.builder.step("building Flux's applier", func() error {
		return goBuild(ctx, filepath.Join(l.Root, "test", "lab", "flux"), ".", binary)
	})
}

// InstallMonitoringCRDs installs the Prometheus Operator's kinds that config/monitoring uses.
func (l *Lab) InstallMonitoringCRDs(ctx context.Context) error {
	return l.installCRDs(ctx, prometheusOperatorModule, "example/prometheus-operator-crd/monitoring.coreos.com_",
		"servicemonitors", "prometheusrules")
}

// InstallEKSCRD installs the AWS provider's kind AWSManagedControlPlane, with no webhook.
func (l *Lab) InstallEKSCRD(ctx context.Context) error {
	return l.installCRDs(ctx, awsModule, "config/crd/bases/controlplane.cluster.x-k8s.io_", "awsmanagedcontrolplanes")
}

// installCRDs applies a module's file prefix+resource+".yaml" for each resource.
func (l *Lab) installCRDs(ctx context.Context, module, prefix string, resources ...string) error {
	dir, err := l.builder.moduleDir(ctx, module)
	if err != nil {
		return err
	}
	for _, resource := range resources {
		content, err := os.ReadFile(filepath.Join(dir, prefix+resource+".yaml"))
		if err != nil {
			return err
		}
		objects, err := Decode(content)
		if err != nil {
			return err
		}
		if err := l.install(ctx, objects, 0); err != nil {
			return err
		}
	}
	return l.awaitCRDs(ctx)
}
