package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/capiguard/capiguard/internal/text"
)

// Text prints the report for people.
func (r *Report) Text(w io.Writer) error {
	var out strings.Builder
	// A CI runner obeys "##[command]" or "##vso[command]" anywhere in a line, and "::command" at its start.
	defuse := strings.NewReplacer("##[", "## [", "##vso[", "## vso[")
	line := func(format string, args ...any) {
		out.WriteString(defuse.Replace(text.Escape(fmt.Sprintf(format, args...))) + "\n")
	}
	finding := func(indent string, f Finding) {
		if f.Location == nil {
			line("%s%s: %s", indent, f.Severity, f.Message)
			return
		}
		line("%s%s: %s: %s", indent, f.Severity, f.Location, f.Message)
		if f.Location.Text != "" {
			line("%s  %d | %s", indent, f.Location.Line, f.Location.Text)
		}
	}
	for _, f := range r.Findings {
		finding("", f)
	}
	for _, o := range r.Objects {
		if o.Change == nil {
			line("%-9s  %s", o.Verdict, o.Title())
		} else {
			line("%-9s  %s: %s", o.Verdict, o.Title(), o.Change)
		}
		for _, f := range o.Findings {
			finding("  ", f)
		}
	}
	line("%s", r.summary())
	_, err := io.WriteString(w, out.String())
	return err
}
