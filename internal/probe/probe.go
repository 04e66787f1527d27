// Package probe is the plugin's preflight. It sends dry runs as the caller, and
// judges their answers with the settings of the server, so that the two agree.
package probe

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// Prober is safe for concurrent use.
type Prober struct {
	*preflight.Checker
	reader, live client.Client
	options      preflight.Options

	asked sync.Once
	// server is nil if it did not reply.
	server *ping.Server
}

// New returns a Prober that reads through reader, which may remember what it
// has read. Live must not, and its warning handler must be a [ping.Collector].
func New(reader, live client.Client, options preflight.Options) *Prober {
	return &Prober{Checker: preflight.NewChecker(reader, options), reader: reader, live: live, options: options}
}

// Check probes a subject's clones. Only a denial makes it ask the server whom that ignores.
func (p *Prober) Check(ctx context.Context, subject preflight.Subject) preflight.Result {
	result := p.Checker.Check(ctx, subject)
	if ignoring := p.ignoringLikeServer(ctx, &subject, result...); ignoring != nil {
		return ignoring.Check(ctx, subject)
	}
	return result
}

// TryWrite is [preflight.Checker.Try] with the server's settings. The server is asked for those through nearby, which may be nil.
func (p *Prober) TryWrite(
	ctx context.Context, via client.Writer, write preflight.Write, nearby *preflight.Subject,
) (preflight.Finding, *unstructured.Unstructured) {
	answer, stored := p.Try(ctx, via, write)
	if ignoring := p.ignoringLikeServer(ctx, nearby, answer); ignoring != nil {
		return ignoring.Try(ctx, via, write)
	}
	return answer, stored
}

// Reread gets an object again, past any memory of an earlier read.
func (p *Prober) Reread(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	newer := capi.New(object.GroupVersionKind())
	return newer, p.live.Get(ctx, client.ObjectKeyFromObject(object), newer)
}

// maxRereads ends the pursuit of an owner that changes without pause.
const maxRereads = 3

// CheckStored is Check for an owner that was read from the API server. Its
// templates are read later, and may have been rotated in between. So bad news
// counts only if the owner is still the same afterwards. If it is not, the
// newer one is probed and returned, or nil if it is gone.
func (p *Prober) CheckStored(ctx context.Context, subject preflight.Subject) (*unstructured.Unstructured, preflight.Result) {
	result := p.Check(ctx, subject)
	for rereads := 1; slices.ContainsFunc(result, policy.Broken); rereads++ {
		newer, err := p.Reread(ctx, subject.Owner)
		switch {
		case apierrors.IsNotFound(err):
			return nil, nil
		case err != nil:
			_, why := preflight.Explain(err)
			return subject.Owner, unconfirmed(result, "its owner could not be read again: "+why)
		case capi.SameSpec(subject.Owner, newer):
			return subject.Owner, result
		case rereads == maxRereads:
			return newer, unconfirmed(result, "its owner kept changing")
		}
		// The reader may remember a time before the newer owner's templates.
		subject.Owner = newer
		result = New(p.live, p.live, p.options).Check(ctx, subject)
	}
	return subject.Owner, result
}

func unconfirmed(result preflight.Result, why string) preflight.Result {
	for i, f := range result {
		if policy.Broken(f) {
			result[i].Verdict, result[i].Cause, result[i].Detail = preflight.Unchecked, preflight.Failed, why
		}
	}
	return result
}

// Decide says what the webhook would do with a write whose clones, those of
// subject, fare as in after. Before is the subject without the write, or nil.
// Of the write, it needs Object, Old, Owner and Cluster, and looks up the rest.
func (p *Prober) Decide(
	ctx context.Context, write policy.Write, subject preflight.Subject, before *preflight.Subject, after preflight.Result,
) policy.Decision {
	if after.Verdict() != preflight.Denied {
		return policy.Decision{}
	}
	return p.WithModes(ctx, write, &subject).Decide(after, before, func(s preflight.Subject) preflight.Result { return p.Check(ctx, s) })
}

// WithModes gives a write the namespace's labels and the server's mode. The server is asked through nearby, which may be nil.
func (p *Prober) WithModes(ctx context.Context, write policy.Write, nearby *preflight.Subject) policy.Write {
	// The server would read a label that the caller may not. The write itself then tells.
	namespace := capi.Metadata(capi.Namespace)
	_ = p.reader.Get(ctx, client.ObjectKey{Name: write.Object.GetNamespace()}, namespace)
	write.NamespaceLabels = namespace.Labels
	if nearby != nil && p.askServer(ctx, *nearby) != nil {
		write.ServerMode = policy.Mode(p.server.Mode)
	}
	return write
}
