// Command k3s runs the control plane controller of Cluster API's provider for K3s, with
// the webhooks of its control plane and its bootstrap configs. It makes no bootstrap data.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	bootstrapv1beta1 "github.com/k3s-io/cluster-api-k3s/bootstrap/api/v1beta1"
	bootstrapv1 "github.com/k3s-io/cluster-api-k3s/bootstrap/api/v1beta2"
	controlplanev1beta1 "github.com/k3s-io/cluster-api-k3s/controlplane/api/v1beta1"
	controlplanev1 "github.com/k3s-io/cluster-api-k3s/controlplane/api/v1beta2"
	"github.com/k3s-io/cluster-api-k3s/controlplane/controllers"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	clusterv1 "sigs.k8s.io/cluster-api/api/v1beta1"
	expv1 "sigs.k8s.io/cluster-api/exp/api/v1beta1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	port := flag.Int("webhook-port", 9443, "port on loopback to serve the webhooks on")
	certDir := flag.String("webhook-cert-dir", "", "folder that holds tls.crt and tls.key")
	healthAddr := flag.String("health-addr", "", "address to serve /readyz on")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	scheme := runtime.NewScheme()
	config, err := ctrl.GetConfig()
	if err := errors.Join(err, clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme), expv1.AddToScheme(scheme),
		bootstrapv1beta1.AddToScheme(scheme), bootstrapv1.AddToScheme(scheme), controlplanev1beta1.AddToScheme(scheme),
		controlplanev1.AddToScheme(scheme)); err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                 scheme,
		Metrics:                metricsserver.Options{BindAddress: "0"},
		HealthProbeBindAddress: *healthAddr,
		WebhookServer:          webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: *port, CertDir: *certDir}),
	})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	reconciler := &controllers.KThreesControlPlaneReconciler{
		Client: mgr.GetClient(), Log: ctrl.Log, Scheme: scheme, EtcdDialTimeout: time.Second, EtcdCallTimeout: time.Second,
	}
	if err := errors.Join(
		reconciler.SetupWithManager(ctx, mgr, &ctrl.Log, 4),
		(&controlplanev1.KThreesControlPlane{}).SetupWebhookWithManager(mgr),
		(&bootstrapv1.KThreesConfig{}).SetupWebhookWithManager(mgr),
		(&bootstrapv1.KThreesConfigTemplate{}).SetupWebhookWithManager(mgr),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
