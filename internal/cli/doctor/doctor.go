// Package doctor finds out whether an install works. It reads, and sends dry
// runs and access reviews, so it stores nothing.
package doctor

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// Result is how a check came out.
type Result string

// The results. Unchecked says nothing about the install.
const (
	OK        Result = "ok"
	Unchecked Result = "unchecked"
	Failed    Result = "failed"
)

// Check is one thing that must hold.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Detail string `json:"detail"`
	// Grant is a manifest of the rights that the server lacks.
	Grant string `json:"grant,omitempty"`
	// Command mends a webhook configuration.
	Command string `json:"command,omitempty"`
}

// Report is all the checks, in a fixed order.
type Report struct {
	// Server is nil if no webhook replied.
	Server    *ping.Server `json:"server,omitempty"`
	Namespace string       `json:"namespace"`
	Checks    []Check      `json:"checks"`
}

// Count is how many checks have a result.
func (r *Report) Count(result Result) int {
	return len(slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.Result != result }))
}

// shipped stands in for a server that does not reply.
var shipped = ping.Server{
	Account:        "system:serviceaccount:" + install.Namespace + ":" + install.Name,
	Groups:         []string{"system:serviceaccounts", "system:serviceaccounts:" + install.Namespace, "system:authenticated"},
	LeaseNamespace: install.Namespace,
}

type doctor struct {
	client    client.Client
	namespace string
}

// Examine runs every check as the caller, with its dry runs in a namespace. Now is the API server's clock.
func Examine(ctx context.Context, config *rest.Config, options client.Options, namespace string, now func() time.Time) (*Report, error) {
	config = rest.CopyConfig(config)
	config.WarningHandlerWithContext = replyCollector{}
	c, err := client.New(config, options)
	if err != nil {
		return nil, err
	}
	d := doctor{client: c, namespace: namespace}
	templates, listErr := d.templateKinds(ctx)
	trials := d.tryAll(ctx, templates)
	if err := missingNamespace(trials); err != nil {
		return nil, err
	}

	report, server := &Report{Namespace: namespace}, shipped
	for _, t := range trials {
		if len(t.replies) > 0 {
			server, report.Server = t.replies[0].Server, &t.replies[0].Server
		}
	}
	for _, w := range webhooks {
		report.Checks = append(report.Checks, d.checkWebhook(ctx, w, trials))
	}
	report.Checks = append(report.Checks, d.checkLeader(ctx, server, now), d.checkPolicy(ctx), d.checkCoreRights(ctx, server))
	if listErr != nil {
		report.Checks = append(report.Checks, unchecked("providers", listErr))
	}
	report.Checks = append(report.Checks, d.checkProviders(ctx, server, templates)...)
	return report, nil
}

func passed(name, detail string) Check { return Check{Name: name, Result: OK, Detail: detail} }
func failed(name, detail string) Check { return Check{Name: name, Result: Failed, Detail: detail} }

func unchecked(name string, err error) Check {
	return Check{Name: name, Result: Unchecked, Detail: explain(err)}
}

// explain gives the rule to grant for a right that the caller lacks, and any other error as it is.
func explain(err error) string {
	if cause, rule := preflight.Explain(err); cause == preflight.NoRights {
		return "to check this, " + rule
	}
	return text.Clip(text.Line(err.Error()), 500)
}
