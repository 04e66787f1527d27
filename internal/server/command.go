// Package server wires the webhooks and the controllers into one process.
package server

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/install/version"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/webhooks"
)

type options struct {
	mode              policy.Mode
	ignoreDenialsFrom []string
	gitOpsManagers    []string
	maxProbes         int
	backgroundRate    float64
	// rateIsSet says that the user chose backgroundRate.
	rateIsSet     bool
	keepRevisions int
	tombstones    tombstone.Limits

	webhookAddr   string
	certDir       string
	issueCertFor  []string
	shutdownDelay time.Duration
	stretch       webhooks.Stretch

	leaderElect    bool
	leaseNamespace string

	healthAddr          string
	diagnosticsAddr     string
	insecureDiagnostics bool
	logs                zap.Options
}

// NewCommand returns the server's command line.
func NewCommand() *cobra.Command {
	o := &options{mode: "enforce"}
	cmd := &cobra.Command{
		Use:          "webhook",
		Long:         "The capiguard server: preflight, history and conditions for a Cluster API management cluster.",
		Version:      version.String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.validate(); err != nil {
				return err
			}
			o.rateIsSet = cmd.Flags().Changed("background-rate")
			logger := zap.New(zap.UseFlagOptions(&o.logs))
			ctrl.SetLogger(logger)
			klog.SetLogger(logger)
			return run(cmd.Context(), o)
		},
	}
	groups := o.flags()
	for _, set := range groups.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	cliflag.SetUsageAndHelpFunc(cmd, groups, 110)
	return cmd
}

func (o *options) flags() cliflag.NamedFlagSets {
	var groups cliflag.NamedFlagSets

	f := groups.FlagSet("preflight")
	f.Var(&o.mode, "preflight",
		"What a denied clone does to a write, unless the object or its namespace says otherwise: enforce, warn or off.")
	f.StringSliceVar(&o.ignoreDenialsFrom, "ignore-denials-from", nil,
		"Webhooks, admission policies, Kyverno policies and Gatekeeper constraints, by name, whose refusal of a probe counts as Unchecked.")
	f.StringSliceVar(&o.gitOpsManagers, "gitops-managers", nil,
		"Field managers whose dry runs are not judged, besides those of Flux and Argo CD.")
	f.IntVar(&o.maxProbes, "max-probes-in-flight", 64, "How many probes admission may have on their way at once.")
	f.Float64Var(&o.backgroundRate, "background-rate", 25,
		"How many owners a second may be probed for their condition. Unless it is set, a new rule for infrastructure "+
			"machines is followed as fast as the API server answers.")

	f = groups.FlagSet("history")
	f.IntVar(&o.keepRevisions, "keep-revisions", history.DefaultKeep, "How many revisions to keep on each object.")
	f.IntVar(&o.tombstones.PerNamespace, "keep-tombstones", tombstone.DefaultLimits.PerNamespace,
		"How many deleted Clusters, and how many other objects, to remember in a namespace. All namespaces share ten times that. 0 keeps none.")
	f.DurationVar(&o.tombstones.Age, "keep-tombstones-for", tombstone.DefaultLimits.Age, "How long to remember a deleted object.")

	f = groups.FlagSet("serving")
	f.StringVar(&o.webhookAddr, "webhook-addr", ":9443", "Address of the admission webhooks.")
	f.StringVar(&o.certDir, "webhook-cert-dir", "/etc/capiguard/tls",
		"Folder that holds tls.crt and tls.key. They are reloaded when they change.")
	f.StringSliceVar(&o.issueCertFor, "issue-cert-for", nil,
		"For local runs: first write a self-signed certificate for these hosts into that folder.")
	f.DurationVar(&o.shutdownDelay, "shutdown-delay", 5*time.Second,
		"After SIGTERM, keep answering until no review has come for this long, or for four times as long at most.")
	f.IntVar((*int)(&o.stretch), "stretch-deadlines", 1, "For tests: multiply the time limits of a check. Raise timeoutSeconds to match.")
	f.Lookup("stretch-deadlines").Hidden = true

	f = groups.FlagSet("cluster")
	f.BoolVar(&o.leaderElect, "leader-elect", true, "Elect one replica to write conditions. Every replica serves admission.")
	f.StringVar(&o.leaseNamespace, "leader-election-namespace", "capiguard-system", "Namespace of the Lease.")
	var kubeconfig flag.FlagSet
	config.RegisterFlags(&kubeconfig)
	f.AddGoFlagSet(&kubeconfig)

	f = groups.FlagSet("diagnostics")
	f.StringVar(&o.healthAddr, "health-addr", ":9440", "Address of /healthz and /readyz.")
	f.StringVar(&o.diagnosticsAddr, "diagnostics-address", ":8443",
		"Address of /metrics and /debug/pprof, served over HTTPS to callers that RBAC allows. 0 turns it off.")
	f.BoolVar(&o.insecureDiagnostics, "insecure-diagnostics", false, "Serve /metrics over HTTP to anyone, and no profiles.")
	var logs flag.FlagSet
	o.logs.BindFlags(&logs)
	f.AddGoFlagSet(&logs)
	return groups
}

func (o *options) validate() error {
	var errs []error
	if o.keepRevisions < 1 || o.keepRevisions > history.MaxRevisions {
		errs = append(errs, fmt.Errorf("--keep-revisions must be from 1 to %d", history.MaxRevisions))
	}
	if o.tombstones.PerNamespace < 0 || o.tombstones.Age <= 0 {
		errs = append(errs, errors.New("--keep-tombstones must be 0 or more, and --keep-tombstones-for more than 0"))
	}
	if o.maxProbes < 1 {
		errs = append(errs, errors.New("--max-probes-in-flight must be at least 1"))
	}
	if o.backgroundRate <= 0 || math.IsNaN(o.backgroundRate) {
		errs = append(errs, errors.New("--background-rate must be more than 0"))
	}
	if _, _, err := splitAddress(o.webhookAddr); err != nil {
		errs = append(errs, fmt.Errorf("--webhook-addr: %w", err))
	}
	return errors.Join(errs...)
}
