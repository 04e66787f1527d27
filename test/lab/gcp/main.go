// Command gcp serves the admission webhooks of the Cluster API provider for GCP, and none of its controllers.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	infrav1 "sigs.k8s.io/cluster-api-provider-gcp/api/v1beta1"
	"sigs.k8s.io/cluster-api-provider-gcp/webhooks"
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
	if err := errors.Join(err, clientgoscheme.AddToScheme(scheme), infrav1.AddToScheme(scheme)); err != nil {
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
	if err := errors.Join(
		(&webhooks.GCPCluster{}).SetupWebhookWithManager(mgr),
		(&webhooks.GCPClusterTemplate{}).SetupWebhookWithManager(mgr),
		(&webhooks.GCPMachine{}).SetupWebhookWithManager(mgr),
		(&webhooks.GCPMachineTemplate{}).SetupWebhookWithManager(mgr),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
