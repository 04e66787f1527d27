package integration

import (
	"context"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
)

// stretch multiplies the server's deadlines in the tests' lab. As shipped, a check has 3 s and then lets the write pass
// with a warning. On a busy machine that could happen to any write, and would say nothing about the behaviour under test.
const stretch = 5

// withShippedDeadlines gives the server and its webhooks the deadlines that users get, until the test ends. The test must run alone.
func (s *sandbox) withShippedDeadlines() *sandbox {
	install := func(factor int) {
		env.Stretch = factor
		require.NoError(s.t, env.InstallConfig(context.Background(), "webhook", env.Server.Webhook))
	}
	s.t.Cleanup(func() { install(stretch) })
	install(1)
	s.restartServerWith(env.StretchFlag())
	return s
}

// timeoutMessage matches each way in which a write is told that time ran out.
var timeoutMessage = regexp.MustCompile(strings.Join([]string{
	"no answer came in time",                            // a probe
	"could be checked in the time allowed",              // the Clusters of a ClusterClass
	"still running when time ran out",                   // the rendering of a topology
	"allowed without a check: .*deadline exceeded",      // a whole handler
	"request did not complete within requested timeout", // the API server
}, "|"))
