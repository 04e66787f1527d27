// Command azure serves the admission webhooks of the Cluster API provider for Azure, and none
// of its controllers. They are internal to it, so this module's path is a child of the provider's.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"
	"sigs.k8s.io/cluster-api-provider-azure/internal/webhooks"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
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
	if err := errors.Join(err, clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme), infrav1.AddToScheme(scheme)); err != nil {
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
		(&webhooks.AzureClusterWebhook{}).SetupWebhookWithManager(mgr),
		(&webhooks.AzureClusterIdentityWebhook{}).SetupWebhookWithManager(mgr),
		(&webhooks.AzureClusterTemplateWebhook{}).SetupWebhookWithManager(mgr),
		(&webhooks.AzureMachineWebhook{}).SetupWebhookWithManager(mgr),
		(&webhooks.AzureMachineTemplateWebhook{}).SetupWebhookWithManager(mgr),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
