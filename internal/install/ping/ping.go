// Package ping is how the server proves that a webhook was called. One that is
// skipped looks like one that allows a write, and a dry run adds no revision, so
// the proof is a warning, sent only to a dry run that asks for it.
package ping

import (
	"context"
	"encoding/json"
	"strings"
)

// Manager is the field manager by which a dry run asks for a Reply.
const Manager = "capiguard-doctor"

// GracePeriod is the number of seconds by which the dry run of a deletion asks for a Reply. A deletion
// has no field manager, and a custom resource ignores its grace period. The number is one that nobody would type.
const GracePeriod int64 = 7_140_593

const marker = "ping "

// Server is what a server says of itself.
type Server struct {
	Version string   `json:"version"`
	Mode    string   `json:"mode"`
	Account string   `json:"account"`
	Groups  []string `json:"groups,omitempty"`
	// IgnoreDenialsFrom lets the plugin judge a denial as the server does.
	IgnoreDenialsFrom []string `json:"ignoreDenialsFrom,omitempty"`
	// LeaseNamespace is empty if it holds no election.
	LeaseNamespace string `json:"leaseNamespace,omitempty"`
}

// Reply is one handler's answer.
type Reply struct {
	Path   string `json:"path"`
	Server Server `json:"server"`
	// Failure is the error for which the handler would have allowed a write unchecked.
	Failure string `json:"failure,omitempty"`
}

// Warning is the reply as the text of an admission warning.
func (r Reply) Warning() string {
	encoded, _ := json.Marshal(r) // Strings always encode.
	return marker + string(encoded)
}

// Parse reads a warning as a client gets it, and reports whether it is a Reply.
func Parse(warning string) (r Reply, ok bool) {
	encoded, ok := strings.CutPrefix(warning, "capiguard: "+marker)
	return r, ok && json.Unmarshal([]byte(encoded), &r) == nil
}

type repliesKey struct{}

// Collect returns a context whose requests add their replies to a list, if their client's warning handler is a Collector.
func Collect(ctx context.Context, replies *[]Reply) context.Context {
	return context.WithValue(ctx, repliesKey{}, replies)
}

// Collector is a warning handler for client-go. It drops every warning that is not a reply for Collect.
type Collector struct{}

// HandleWarningHeaderWithContext implements rest.WarningHandlerWithContext.
func (Collector) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, warning string) {
	replies, collecting := ctx.Value(repliesKey{}).(*[]Reply)
	if reply, ok := Parse(warning); ok && collecting {
		*replies = append(*replies, reply)
	}
}
