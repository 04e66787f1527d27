package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/cli/check"
	"github.com/capiguard/capiguard/internal/cli/check/report"
)

// failOn is the flag --fail-on: a list with commas, which may also be repeated.
type failOn struct{ words, allowed []string }

func addFailOn(cmd *cobra.Command) *failOn {
	f := &failOn{allowed: append([]string{report.OnRollout, report.OnDelete, report.OnWarning}, check.Reasons()...)}
	cmd.Flags().Var(f, "fail-on", "Also exit 1 on these. Any of: rollout, delete, warning. A finding's reason, such as TemplateEdited, works too.")
	_ = cmd.RegisterFlagCompletionFunc("fail-on", func(_ *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		for _, word := range f.allowed {
			offers = append(offers, typed[:strings.LastIndex(typed, ",")+1]+word)
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}) // The flag exists.
	return f
}

func (f *failOn) String() string { return strings.Join(f.words, ",") }
func (f *failOn) Type() string   { return "strings" }

func (f *failOn) Set(list string) error {
	for word := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(f.allowed, func(allowed string) bool { return strings.EqualFold(allowed, strings.TrimSpace(word)) })
		if i < 0 {
			return fmt.Errorf("%q is not known: use one of %s", word, strings.Join(f.allowed, ", "))
		}
		f.words = append(f.words, f.allowed[i])
	}
	return nil
}
