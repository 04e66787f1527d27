package report

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// maxComment stays under the 65,536 characters that GitHub allows a comment.
const maxComment = 60000

// Markdown prints the report as a comment for a pull request.
func (r *Report) Markdown(w io.Writer) error {
	var findings, changes []string
	for _, f := range r.titled(finding.Severities...) { // The worst come first, since a comment may be cut short.
		item := fmt.Sprintf("- **%s** %s", f.Severity, code(f.Message))
		if f.Location != nil {
			item += "\n  - at " + code(f.Location.String())
			if f.Location.Text != "" {
				item += ": " + code(f.Location.Text)
			}
		}
		findings = append(findings, item)
	}
	for _, o := range r.Objects {
		if o.Change.Matters() {
			item := "- " + code(o.Title()) + " " + code(o.Change.String())
			for _, detail := range o.Change.Details() {
				item += "\n  - " + code(detail)
			}
			changes = append(changes, item)
		}
	}

	var out strings.Builder
	out.WriteString("### capiguard check\n\n" + strings.Join(r.summary(code), "\n\n") + "\n")
	for _, section := range []struct {
		heading string
		items   []string
	}{{"Findings", findings}, {"Plan", changes}} {
		for i, item := range section.items {
			if i == 0 {
				out.WriteString("\n#### " + section.heading + "\n\n")
			}
			if out.Len()+len(item) > maxComment {
				fmt.Fprintf(&out, "- and %d more, which do not fit in a comment\n", len(section.items)-i)
				break
			}
			out.WriteString(item + "\n")
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// maxSpan keeps a fence under 80 backticks, past which GitHub sees no code span:
// it takes 3,160 characters to hold a run of every shorter length.
const maxSpan = 3000

var backticks = regexp.MustCompile("`+")

// code is a code span, the one place where Markdown takes no markup, link or @mention.
func code(s string) string {
	s = text.Clip(text.Escape(s), maxSpan)
	runs, fence := backticks.FindAllString(s, -1), "`"
	for slices.Contains(runs, fence) {
		fence += "`"
	}
	if runs != nil {
		s = " " + s + " "
	}
	return fence + s + fence
}
