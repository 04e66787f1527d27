package webhooks

import (
	"context"

	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/text"
)

// maxFailure keeps a reply short enough not to be clipped as a warning.
const maxFailure = 300

// pingable adds a reply to the answer for a dry run that asks for one. The
// handler still runs, so the reply vouches for it and not just for the port.
func (g *guard) pingable(path string, handle handler) handler {
	return func(ctx context.Context, r *request) (answer, error) {
		a, err := handle(ctx, r)
		if !r.dryRun || r.manager != ping.Manager {
			return a, err
		}
		reply := ping.Reply{Path: path, Server: g.Self}
		if err != nil {
			a, reply.Failure = answer{}, text.Clip(text.Line(err.Error()), maxFailure)
		}
		// Alone, since the API server cuts warnings short when there are many.
		a.warnings = []string{reply.Warning()}
		return a, nil
	}
}
