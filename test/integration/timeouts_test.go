package integration

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The server gives a check 3 s, and then lets the write pass with a warning. On a
// starved machine that can happen to any write, and it says nothing about the
// behaviour under test. The write cannot be repeated, since it was stored. So the
// test stops there, and starts over when the others are done. A test is never
// repeated for any other reason, and its last attempt counts whatever happens.
const attempts = 3

var timeoutMessage = regexp.MustCompile(strings.Join([]string{
	"no answer came in time",                            // a probe
	"could be checked in the time allowed",              // the Clusters of a ClusterClass
	"still running when time ran out",                   // the rendering of a topology
	"allowed without a check: .*deadline exceeded",      // a whole handler
	"request did not complete within requested timeout", // the API server
}, "|"))

var postponed struct {
	sync.Mutex
	tests       []string
	lastAttempt bool
}

// postponeIfTimedOut ends a test whose output tells of a timeout that it does not expect.
func postponeIfTimedOut(t testing.TB, output string, expected ...string) {
	t.Helper()
	wanted := func(words string) bool { return timeoutMessage.MatchString(words) && strings.Contains(output, words) }
	if _, isTest := t.(*testing.T); !isTest || !timeoutMessage.MatchString(output) || slices.ContainsFunc(expected, wanted) {
		return
	}
	postponed.Lock()
	defer postponed.Unlock()
	if !postponed.lastAttempt {
		topLevel, _, _ := strings.Cut(t.Name(), "/")
		postponed.tests = append(postponed.tests, topLevel)
		t.Skipf("a check timed out, so this test will run again alone:\n%s", output)
	}
}

// runTests runs the selected tests, and then those that were postponed, one at a time.
func runTests(m *testing.M) (failure error) {
	for attempt := 1; ; attempt++ {
		postponed.tests, postponed.lastAttempt = nil, attempt == attempts
		if m.Run() != 0 {
			failure = errors.New("tests failed")
		}
		if postponed.tests == nil {
			return failure
		}
		again := slices.Compact(slices.Sorted(slices.Values(postponed.tests)))
		fmt.Fprintln(os.Stderr, "A check timed out in these tests, which now run again:", strings.Join(again, ", "))
		if err := errors.Join(selectTests(again), flag.Set("test.parallel", "1")); err != nil {
			return err
		}
	}
}
