package report

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/internal/text"
)

var (
	githubData     = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	githubProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// GitHub prints the report as workflow commands, which annotate a pull request.
func (r *Report) GitHub(w io.Writer) error {
	var out strings.Builder
	annotate := func(level, title, message string, at *manifest.Location) {
		properties := "title=" + githubProperty.Replace("capiguard: "+title)
		switch {
		case at == nil:
		case at.Built || at.File == "<stdin>":
			message = at.String() + ": " + message
		default:
			properties = fmt.Sprintf("file=%s,line=%d,%s", githubProperty.Replace(text.Escape(filepath.ToSlash(filepath.Clean(at.File)))), at.Line, properties)
		}
		fmt.Fprintf(&out, "::%s %s::%s\n", level, properties, githubData.Replace(text.Escape(message)))
	}
	levels := map[Severity]string{Invalid: "error", Error: "error", Unchecked: "warning", Warning: "warning"}
	r.each(func(title string, f Finding) { annotate(levels[f.Severity], f.Reason, sentence(title, f), f.Location) })
	for _, o := range r.Objects {
		if o.Change.Matters() {
			annotate("notice", "Change", o.Title()+": "+o.Change.String(), o.Location)
		}
	}
	_, err := io.WriteString(w, out.String()+r.summary()+"\n")
	return err
}
