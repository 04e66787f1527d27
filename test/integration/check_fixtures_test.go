package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/report"
)

// checkCommand is the plugin itself, so that signals and limits reach it.
func (s *sandbox) checkCommand(args ...string) *exec.Cmd {
	plugin := filepath.Join(filepath.Dir(env.Kubectl()), "kubectl-capiguard")
	return s.command(plugin, append([]string{"check", "--namespace", s.ns}, args...)...)
}

// check runs with file, if any, as its -f.
func (s *sandbox) check(file fmt.Stringer, args ...string) run {
	s.t.Helper()
	cmd := s.checkCommand(args...)
	if file != nil {
		cmd.Args, cmd.Stdin = append(cmd.Args, "-f", "-"), strings.NewReader(file.String())
	}
	return s.run(cmd)
}

// checkIn runs in a new folder that holds files.
func (s *sandbox) checkIn(files map[string]string, args ...string) run {
	s.t.Helper()
	cmd := s.checkCommand(args...)
	cmd.Dir = s.t.TempDir()
	s.writeFiles(cmd.Dir, files)
	return s.run(cmd)
}

func (s *sandbox) writeFiles(dir string, files map[string]string) {
	s.t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	}
}

// report reads what -o json printed.
func (r run) report() (out report.Report) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.stdout), &out), r.stderr)
	return out
}

func (r run) reportOn(i id) report.Object {
	r.t.Helper()
	objects := r.report().Objects
	at := slices.IndexFunc(objects, func(o report.Object) bool { return o.Kind == i.kind.Kind && o.Name == i.name })
	require.GreaterOrEqual(r.t, at, 0, "%s is not in %s", i.name, r.stdout)
	return objects[at]
}

// shopAsWritten is the example's own text, with each old string replaced by the one after it.
func shopAsWritten(oldNew ...string) verbatim {
	return verbatim(strings.NewReplacer(oldNew...).Replace(string(must(os.ReadFile(filepath.Join(env.Root, "examples", "cluster.yaml"))))))
}

// lineOf is the number of the first line that holds words.
func lineOf(file fmt.Stringer, words string) int {
	before, _, _ := strings.Cut(file.String(), words)
	return strings.Count(before, "\n") + 1
}

// atLineOf is how the text format points at that line of standard input.
func atLineOf(file fmt.Stringer, words string) string {
	return fmt.Sprintf("<stdin>:%d: ", lineOf(file, words))
}
