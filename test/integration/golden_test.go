package integration

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the golden files in testdata")

// plugin runs kubectl capiguard with a command line that needs no quotes.
func (s *sandbox) plugin(line string) run {
	s.t.Helper()
	return s.kubectl(nil, append([]string{"capiguard"}, strings.Fields(line)...)...)
}

// transcript is the commands of a test, with all that they printed.
type transcript struct {
	s    *sandbox
	text strings.Builder
	// aliases are pairs of a generated name and what stands for it.
	aliases []string
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)

// age is the time since the last progress, in the tree and in the table.
var age = regexp.MustCompile(`(since: |Blocked   )\d\w+ *( without|  )`)

// golden starts a transcript that must equal testdata/NAME.golden when the test ends.
func (s *sandbox) golden(name string, aliases ...string) *transcript {
	tr := &transcript{s: s, aliases: append(aliases, s.ns, "NAMESPACE")}
	s.t.Cleanup(func() {
		if s.t.Skipped() {
			return
		}
		path := filepath.Join("testdata", name+".golden")
		got := timestamp.ReplaceAllString(strings.NewReplacer(tr.aliases...).Replace(tr.text.String()), "YYYY-MM-DDThh:mm:ssZ")
		got = age.ReplaceAllString(got, "${1}AGE${2}")
		if *update {
			require.NoError(s.t, os.WriteFile(path, []byte(got), 0o644))
		}
		want, err := os.ReadFile(path)
		require.NoError(s.t, err)
		assert.Equal(s.t, string(want), got, "%s differs; go test -update rewrites it", path)
	})
	return tr
}

// plugin runs a command and notes it. Lines of standard error start with "! ".
func (tr *transcript) plugin(line string) run {
	tr.s.t.Helper()
	r := tr.s.plugin(line)
	fmt.Fprintf(&tr.text, "$ kubectl capiguard %s\n%s", line, r.stdout)
	for line := range strings.Lines(r.stderr) {
		tr.text.WriteString("! " + line)
	}
	fmt.Fprintf(&tr.text, "[exit %d]\n\n", r.code)
	return r
}
