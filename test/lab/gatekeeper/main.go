// Command gatekeeper serves Gatekeeper's own validating webhook. Its controllers do not
// run, so it takes one ConstraintTemplate and one constraint from files.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	constraintclient "github.com/open-policy-agent/frameworks/constraint/pkg/client"
	"github.com/open-policy-agent/frameworks/constraint/pkg/client/drivers/rego"
	"github.com/open-policy-agent/gatekeeper/v3/apis"
	"github.com/open-policy-agent/gatekeeper/v3/pkg/controller/config/process"
	"github.com/open-policy-agent/gatekeeper/v3/pkg/expansion"
	"github.com/open-policy-agent/gatekeeper/v3/pkg/gator/reader"
	"github.com/open-policy-agent/gatekeeper/v3/pkg/mutation"
	"github.com/open-policy-agent/gatekeeper/v3/pkg/target"
	"github.com/open-policy-agent/gatekeeper/v3/pkg/util"
	gatekeeper "github.com/open-policy-agent/gatekeeper/v3/pkg/webhook"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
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
	rules := flag.String("rules", "", "folder that holds template.yaml and constraint.yaml")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	scheme := runtime.NewScheme()
	config, err := ctrl.GetConfig()
	if err := errors.Join(err, clientgoscheme.AddToScheme(scheme), apis.AddToScheme(scheme)); err != nil {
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
	engine, err := newEngine(ctx, scheme, *rules)
	if err != nil {
		return err
	}
	mutations := mutation.NewSystem(mutation.SystemOpts{})
	if err := errors.Join(
		gatekeeper.AddPolicyWebhook(mgr, gatekeeper.Dependencies{
			OpaClient: engine, ProcessExcluder: process.Get(), MutationSystem: mutations, ExpansionSystem: expansion.NewSystem(mutations),
		}),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newEngine(ctx context.Context, scheme *runtime.Scheme, dir string) (*constraintclient.Client, error) {
	driver, errDriver := rego.New()
	template, errTemplate := reader.ReadTemplate(scheme, os.DirFS(dir), "template.yaml")
	constraint, errConstraint := reader.ReadConstraint(os.DirFS(dir), "constraint.yaml")
	if err := errors.Join(errDriver, errTemplate, errConstraint); err != nil {
		return nil, err
	}
	engine, err := constraintclient.NewClient(constraintclient.Targets(&target.K8sValidationTarget{}),
		constraintclient.Driver(driver), constraintclient.EnforcementPoints(util.WebhookEnforcementPoint))
	if err != nil {
		return nil, err
	}
	if _, err := engine.AddTemplate(ctx, template); err != nil {
		return nil, err
	}
	_, err = engine.AddConstraint(ctx, constraint)
	return engine, err
}
