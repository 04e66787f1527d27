// Package doctor finds out whether an install works. It reads, and sends dry
// runs and access reviews, so it stores nothing.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// Result is how a check came out.
type Result string

// The results. Untried and Unchecked say nothing about the install: for the first
// there was nothing to try, and for the second something kept the caller from trying.
const (
	OK        Result = "ok"
	Untried   Result = "untried"
	Unchecked Result = "unchecked"
	Failed    Result = "failed"
)

// Check is one thing that must hold.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Detail string `json:"detail"`
	// Grant is a manifest of what is lacking: rights of the server, or a policy that keeps rights to dry runs.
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

// defaultServer stands in for a server that does not reply.
var defaultServer = ping.Server{
	Account:        shipped.Account,
	Groups:         []string{"system:serviceaccounts", "system:serviceaccounts:" + install.Namespace, "system:authenticated"},
	LeaseNamespace: install.Namespace,
}

type doctor struct {
	client    client.Client
	namespace string
	owners    []*kinds.Kind
	now       func() time.Time
	// examine sets these. The server is the one that replied, or else defaultServer.
	webhooks []webhook
	server   ping.Server
}

// Examine runs every check as the caller, with its dry runs in a namespace. The
// client's warning handler must be a [ping.Collector]. Now is the API server's clock.
func Examine(ctx context.Context, c client.Client, namespace string, now func() time.Time) (*Report, error) {
	return doctor{client: c, namespace: namespace, owners: kinds.Builtin(), now: now}.examine(ctx)
}

func (d doctor) examine(ctx context.Context) (*Report, error) {
	var templates []schema.GroupKind
	customResources, listErr := d.customResources(ctx)
	if listErr == nil {
		templates, listErr = d.templateKinds(ctx, customResources)
	}
	d.webhooks = d.readWebhooks(ctx)
	trials := d.tryAll(ctx, templates)
	if err := missingNamespace(trials); err != nil {
		return nil, err
	}

	report := &Report{Namespace: d.namespace}
	for _, t := range trials {
		if len(t.replies) > 0 {
			report.Server = &t.replies[0].Server
		}
	}
	d.server = *cmp.Or(report.Server, &defaultServer)
	for _, w := range d.webhooks {
		report.Checks = append(report.Checks, d.checkWebhook(ctx, w, trials, listErr))
	}
	policy := d.checkPolicy(ctx, writesToAskAbout(customResources, templates))
	if policy.Result == OK && listErr != nil { // The rights on the kinds that are not known were not asked about.
		policy = unchecked(policy.Name, listErr)
	}
	rights := d.checkRights(ctx, "rights", capi.Machine.Group,
		"the server may probe Machines and write conditions", shipped.CoreWrites(d.owners))
	report.Checks = slices.Concat(report.Checks, []Check{d.checkLeader(ctx), policy}, d.checkDeletions(ctx), []Check{rights})
	if listErr != nil {
		report.Checks = append(report.Checks, unchecked("providers", listErr))
	}
	report.Checks = slices.Concat(report.Checks, d.checkProviders(ctx, templates), d.checkControlPlanes(ctx, customResources))
	return report, nil
}

func (d doctor) checkLeader(ctx context.Context) Check {
	const name = "leader"
	if d.server.LeaseNamespace == "" {
		return passed(name, "the server holds no election, and writes conditions itself")
	}
	lease := "the Lease " + d.server.LeaseNamespace + "/" + install.Name
	switch leading, err := install.HasLeader(ctx, d.client, d.server.LeaseNamespace, d.now); {
	case err != nil:
		return unchecked(name, err)
	case !leading:
		return failed(name, "no replica holds "+lease+", so our conditions are frozen")
	default:
		return passed(name, "a replica holds "+lease)
	}
}

func passed(name, detail string) Check  { return Check{Name: name, Result: OK, Detail: detail} }
func untried(name, detail string) Check { return Check{Name: name, Result: Untried, Detail: detail} }
func failed(name, detail string) Check  { return Check{Name: name, Result: Failed, Detail: detail} }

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
