package webhooks

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/text"
)

// maxFailure keeps a reply under the 4,096 characters from which the API server cuts warnings.
const maxFailure = 300

// pingable adds a reply to the answer for a dry run that asks for one. The
// handler still runs, so the reply vouches for it and not just for the port.
func (g *guard) pingable(path string, handle handler) handler {
	return func(ctx context.Context, r admission.Request) (admission.Response, error) {
		response, err := handle(ctx, r)
		if !asksForReply(r) {
			return response, err
		}
		reply := ping.Reply{Path: path, Server: g.Self}
		if err != nil {
			response, reply.Failure = answer{}.response(r), text.Clip(text.Line(err.Error()), maxFailure)
		}
		// The reply replaces all other warnings, since the API server cuts each short when there are many.
		response.Warnings = []string{warningPrefix + reply.Warning()}
		return response, nil
	}
}

func asksForReply(r admission.Request) bool {
	if !isDryRun(r) {
		return false
	}
	var deletion metav1.DeleteOptions
	_ = json.Unmarshal(r.Options.Raw, &deletion) // A request may have no options.
	return namedManager(r) == ping.Manager || ptr.Deref(deletion.GracePeriodSeconds, 0) == ping.GracePeriod
}
