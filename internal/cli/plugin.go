// Package cli is the commands of kubectl capiguard. They work from the
// objects, with the caller's credentials, and never through our server.
package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/install/version"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
)

// The exit codes, beyond 0.
const (
	exitRefused   = 1
	exitUnusable  = 2
	exitUnchecked = 3
)

// exit ends a command that has already said why.
type exit int

func (e exit) Error() string { return fmt.Sprint("exit ", int(e)) }

// exitFor is nil if nothing has failed or was left unchecked.
func exitFor(failed, unchecked bool) error {
	switch {
	case failed:
		return exit(exitRefused)
	case unchecked:
		return exit(exitUnchecked)
	default:
		return nil
	}
}

// Main runs a command line, and returns its exit code. It handles no signal,
// so Ctrl-C ends it at once: the undo of a cluster has printed each step that is done, and can be run again.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	s := &session{flags: genericclioptions.NewConfigFlags(true), stdin: stdin, stdout: stdout, stderr: stderr}
	root := newRoot(s)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.Execute()
	var silent exit
	switch {
	case err == nil:
		return 0
	case errors.As(err, &silent):
		return int(silent)
	}
	for line := range strings.SplitSeq("error: "+strings.TrimSpace(err.Error()), "\n") {
		fmt.Fprintln(stderr, text.Escape(strings.ReplaceAll(line, "\t", "  ")))
	}
	if errors.As(err, new(timeline.Refusal)) {
		return exitRefused
	}
	return exitUnusable
}

func newVersion(s *session) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the plugin's version. doctor shows the server's",
		Args:  cobra.NoArgs,
		Run:   func(*cobra.Command, []string) { say(s.stdout, "kubectl capiguard version %s", version.String()) },
	}
}

func newRoot(s *session) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-capiguard",
		Short: "Preflight, history and status for Cluster API",
		Long: `Preflight, history and status for Cluster API.

Exit codes: 0 fine; 1 denied, refused or not converged; 2 bad usage, unreadable
input or no cluster; 3 nothing denied, but something could not be checked.`,
		Version:       version.String(),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl capiguard"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	s.flags.AddFlags(root.PersistentFlags())
	// Left to cobra, this comes too late for it to know that --version takes no value.
	root.InitDefaultVersionFlag()
	// Twenty flags of kubectl's would bury each command's own.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "Global Flags:\n{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}",
		`kubectl's own flags apply too, such as -n, --context, --kubeconfig and --as.`, 1))
	root.AddCommand(newCheck(s), newStatus(s), newHistory(s), newDiff(s), newUndo(s), newDoctor(s), newCleanup(s), newVersion(s))
	addCompletion(root, s)
	return root
}
