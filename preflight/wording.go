package preflight

import (
	"regexp"
	"strings"
)

// These tell what a webhook's denial is about. They are matched with quoted values blanked out.
var (
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	port   = regexp.MustCompile(`(\d\.\d+|\]):\d+\b`)

	// failedConnection is the words of Go's network stack, of gRPC, of etcd and of the API server.
	failedConnection = regexp.MustCompile(`(?i)connection (refused|reset|lost|timed out)|dial (tcp|udp|unix)|i/o timeout|` +
		`handshake timeout|Client\.Timeout|timed out|deadline exceeded|context cancell?ed|no such host|no route to host|` +
		`network is unreachable|broken pipe|\bEOF\b|x509: certificate (signed by|has expired)|etcdserver: |rpc error: |too many requests|` +
		`rate exceeded|throttling|(service|temporarily) unavailable|unable to handle the request|cache is not started|try again later|` +
		`cannot (get|list|watch) resource`)
	failedLookUp = regexp.MustCompile(`(?i)\b(failed|unable|error|could ?n[o']t)( to| while| when)? ` +
		`(get|getting|list|listing|fetch|fetching|retrieve|retrieving|look ?up|looking up|query|querying|` +
		`connect|connecting|contact|reach|load context)\b`)
	// apiNotFound is the API server's own error, passed on.
	apiNotFound = regexp.MustCompile(`"" not found`)
	// absence is a look-up that worked and found nothing. It is final once the Cluster is there.
	absence = regexp.MustCompile(`(?i)not found|(does|do) ?n[o']t exist|no such|` +
		`\b(failed to|unable to|could ?n[o']t|can ?n?[o']t) (find|locate|determine|resolve|get|read|load)|` +
		`not (yet )?(ready|available|initiali[sz]ed|provisioned)|\b(no|missing|unknown) (owner |owning |parent )?\w*cluster\b|` +
		`cluster is missing|owner ?ref`)
)

func (r refusal) unquoted() string { return quoted.ReplaceAllString(r.words, `""`) }

// tellsOfFailure reports whether a webhook's denial is really an error of its own, which may pass.
func (r refusal) tellsOfFailure() bool {
	words := r.unquoted()
	return r.by == ByWebhook &&
		(failedConnection.MatchString(words) || failedLookUp.MatchString(words) || r.fields == nil && apiNotFound.MatchString(words))
}

// missesSomething reports whether a webhook may have looked in vain for the Cluster, or for something that comes with it.
func (r refusal) missesSomething() bool {
	words := r.unquoted()
	return r.by == ByWebhook && absence.MatchString(words) && !failedConnection.MatchString(words) &&
		(r.fields == nil || strings.Contains(strings.ToLower(words), "cluster"))
}

const maxFields = 20

var (
	dottedPath = regexp.MustCompile(`\b(?:spec|metadata)(?:\.[A-Za-z_]\w*|\[[^\]\s]+\])+`)
	// slashedPath is Kyverno's: /spec/files/0/path/
	slashedPath = regexp.MustCompile(`(?:^|[\s'"(])/((?:spec|metadata)(?:/[\w.~-]+)+)`)
	listIndex   = regexp.MustCompile(`/(\d+)\b`)
	// A label's key may itself hold dots and a slash.
	metadataKey = regexp.MustCompile(`^(metadata/(?:labels|annotations))/(.+)`)
)

// fieldsIn finds the paths that a denial names, and spells them as Kubernetes does: spec.files[0].path.
func fieldsIn(words string) []string {
	fields := dottedPath.FindAllString(words, maxFields)
	for _, match := range slashedPath.FindAllStringSubmatch(words, maxFields-len(fields)) {
		path, key := strings.TrimRight(match[1], "."), ""
		if parts := metadataKey.FindStringSubmatch(path); parts != nil {
			path, key = parts[1], "["+strings.ReplaceAll(parts[2], "~1", "/")+"]"
		}
		fields = append(fields, strings.ReplaceAll(listIndex.ReplaceAllString(path, "[$1]"), "/", ".")+key)
	}
	return fields
}
