package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/timeline"
)

// moment is a flag that takes a time in the past.
type moment struct{ time.Time }

func (m *moment) Type() string { return "time" }

func (m *moment) String() string {
	if m.IsZero() {
		return ""
	}
	return timeline.Instant(m.Time)
}

func (m *moment) Set(value string) (err error) {
	m.Time, err = timeline.ParseTime(value, time.Now())
	return err
}

// understood spells the time in UTC and, if that differs, as a clock here shows it.
func (m *moment) understood() string {
	if _, offset := m.Local().Zone(); offset != 0 {
		return fmt.Sprintf("%s (%s)", m, m.Local().Format("Mon 15:04:05 MST"))
	}
	return m.String()
}

func addMoment(cmd *cobra.Command, name, usage string) *moment {
	m := &moment{}
	cmd.Flags().Var(m, name, usage+" It is RFC 3339, a local time such as 18:00, or an age such as 3h.")
	return m
}
