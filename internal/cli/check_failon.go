package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/check"
	"github.com/capiguard/capiguard/internal/report"
)

// wordList is a flag that takes some of a fixed set of words: a list with commas, which may also be repeated.
type wordList struct{ words, allowed []string }

func addFailOn(cmd *cobra.Command) *wordList {
	return addWordList(cmd, "fail-on", append([]string{report.OnRollout, report.OnDelete, report.OnWarning}, check.Reasons()...),
		"Also exit 1 on these. Any of: rollout, delete, warning. A finding's reason, such as TemplateEdited, works too.")
}

func addIgnore(cmd *cobra.Command) *wordList {
	return addWordList(cmd, "ignore", check.IgnorableReasons(), "Rules to silence for this run, by reason, such as ClusterDeleted.")
}

func addWordList(cmd *cobra.Command, name string, allowed []string, usage string) *wordList {
	f := &wordList{allowed: allowed}
	cmd.Flags().Var(f, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, func(_ *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		for _, word := range f.allowed {
			offers = append(offers, typed[:strings.LastIndex(typed, ",")+1]+word)
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}) // The flag exists.
	return f
}

func (f *wordList) String() string { return strings.Join(f.words, ",") }
func (f *wordList) Type() string   { return "strings" }

func (f *wordList) Set(list string) error {
	for word := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(f.allowed, func(allowed string) bool { return strings.EqualFold(allowed, strings.TrimSpace(word)) })
		if i < 0 {
			return fmt.Errorf("%q is not known: use one of %s", word, strings.Join(f.allowed, ", "))
		}
		f.words = append(f.words, f.allowed[i])
	}
	return nil
}
