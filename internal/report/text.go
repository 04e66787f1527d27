package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// Text prints the report for people.
func (r *Report) Text(w io.Writer) error {
	var out strings.Builder
	line := func(format string, args ...any) {
		out.WriteString(text.Escape(fmt.Sprintf(format, args...)) + "\n")
	}
	found := func(indent string, f finding.Finding) {
		if f.Location == nil {
			line("%s%s: %s", indent, f.Severity, f.Message)
			return
		}
		line("%s%s: %s: %s", indent, f.Severity, f.Location, f.Message)
		if f.Location.Text != "" && f.Location.Line == 0 {
			line("%s  | %s", indent, f.Location.Text)
		} else if f.Location.Text != "" {
			line("%s  %d | %s", indent, f.Location.Line, f.Location.Text)
		}
	}
	for _, f := range r.Findings {
		found("", f)
	}
	for _, o := range r.Objects {
		if o.Change == nil {
			line("%-9s  %s", o.Verdict, o.Title())
		} else {
			line("%-9s  %s: %s", o.Verdict, o.Title(), o.Change)
		}
		for _, detail := range o.Change.Details() {
			line("    %s", detail)
		}
		for _, f := range o.Findings {
			found("  ", f)
		}
	}
	for _, sentence := range r.summary(text.Printable) {
		line("%s", sentence)
	}
	_, err := io.WriteString(w, out.String())
	return err
}
