package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/timeline"
)

// parsedFlag is a flag that has no default, and whose value goes to a function.
type parsedFlag struct {
	typeName string
	parse    func(value string) error
}

func (f parsedFlag) String() string         { return "" }
func (f parsedFlag) Type() string           { return f.typeName }
func (f parsedFlag) Set(value string) error { return f.parse(value) }

// addChoice adds a flag that takes one of a few values.
func addChoice(cmd *cobra.Command, into *string, name, shorthand, usage string, allowed ...string) {
	list := strings.Join(allowed, ", ")
	cmd.Flags().VarP(parsedFlag{"string", func(value string) error {
		if !slices.Contains(allowed, value) {
			return fmt.Errorf("use one of %s", list)
		}
		*into = value
		return nil
	}}, name, shorthand, usage+" One of: "+list+".")
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, noFiles)) // The flag exists.
}

func (s *session) addOutput(cmd *cobra.Command, formats ...string) {
	addChoice(cmd, &s.output, "output", "o", "Output format.", formats...)
}

// addWordList adds a flag that takes some of a fixed set of words: a list with commas, which may also be repeated.
func addWordList(cmd *cobra.Command, into *[]string, name, usage string, allowed []string) {
	cmd.Flags().Var(parsedFlag{"strings", func(list string) error {
		for word := range strings.SplitSeq(list, ",") {
			i := slices.IndexFunc(allowed, func(known string) bool { return strings.EqualFold(known, strings.TrimSpace(word)) })
			if i < 0 {
				return fmt.Errorf("%q is not known: use one of %s", word, strings.Join(allowed, ", "))
			}
			*into = append(*into, allowed[i])
		}
		return nil
	}}, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, func(_ *cobra.Command, _ []string, typed string) (offers []string, _ directive) {
		for _, word := range allowed {
			offers = append(offers, typed[:strings.LastIndex(typed, ",")+1]+word)
		}
		return offers, noFiles
	})
}

// addTime adds a flag that takes a time in the past.
func addTime(cmd *cobra.Command, into *time.Time, name, usage string) {
	cmd.Flags().Var(parsedFlag{"time", func(value string) (err error) {
		*into, err = timeline.ParseTime(value, time.Now())
		return err
	}}, name, usage+" It is RFC 3339, a local date or time such as 2026-12-24 or 18:00, or an age such as 3h.")
}

// period is --since and --until. Either may be zero.
type period struct{ since, until time.Time }

func (p period) isSet() bool { return p != period{} }

func (p period) validate() error {
	if !p.until.IsZero() && !p.since.Before(p.until) {
		return fmt.Errorf("--until %s is not after --since %s", spellTime(p.until), spellTime(p.since))
	}
	return nil
}

// String words it, as in "since 2026-12-24T18:00:00Z".
func (p period) String() (words string) {
	if !p.since.IsZero() {
		words = "since " + spellTime(p.since)
	}
	if !p.until.IsZero() {
		words += " until " + spellTime(p.until)
	}
	return strings.TrimSpace(words)
}

// spellTime gives a time in UTC and, if that differs, as a clock here shows it.
func spellTime(t time.Time) string {
	if _, offset := t.Local().Zone(); offset != 0 {
		return timeline.Instant(t) + t.Local().Format(" (Mon 15:04:05 MST)")
	}
	return timeline.Instant(t)
}
