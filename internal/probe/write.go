package probe

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// TryWrite is [preflight.Checker.Try] with the server's settings. The server is
// asked for those through an owner: nearby is any that the caller checks, or nil.
func (p *Prober) TryWrite(ctx context.Context, via client.Writer, write preflight.Write, nearby *preflight.Subject) (preflight.Finding, *unstructured.Unstructured) {
	finding, stored := p.Try(ctx, via, write)
	if nearby == nil || finding.Cause != preflight.ByWebhook && finding.Cause != preflight.ByPolicy {
		return finding, stored
	}
	ignored := p.ignoredByServer(ctx, *nearby)
	if len(ignored) == 0 {
		return finding, stored
	}
	options := p.options
	options.IgnoreDenialsFrom = slices.Concat(options.IgnoreDenialsFrom, ignored)
	return preflight.NewChecker(p.reader, options).Try(ctx, via, write)
}

// Reread gets an object again, past any memory of an earlier read.
func (p *Prober) Reread(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	newer := capi.New(object.GroupVersionKind())
	return newer, p.live.Get(ctx, client.ObjectKeyFromObject(object), newer)
}
