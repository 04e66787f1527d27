package report

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// maxAnnotations is how many of each level GitHub shows for one step. The rest appear only in the log, without their file.
const maxAnnotations = 10

var (
	githubData     = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	githubProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// GitHub prints the report as workflow commands, which annotate a pull request.
func (r *Report) GitHub(w io.Writer) error {
	var out strings.Builder
	printed := map[string]int{}
	annotate := func(level, title string, at *finding.Location, lines ...string) {
		properties := "title=" + githubProperty.Replace(text.Escape("capiguard: "+title))
		printed[level]++
		switch {
		case at == nil:
		case at.Built && (at.Line > 0 || !exists(at.File)), at.Commit != "", strings.HasPrefix(at.File, "<"), printed[level] > maxAnnotations:
			lines[0] = at.String() + ": " + lines[0]
		default:
			file := githubProperty.Replace(text.Escape(filepath.ToSlash(fromRepositoryRoot(at.File))))
			if at.Line > 0 {
				file += fmt.Sprintf(",line=%d", at.Line)
			}
			properties = "file=" + file + "," + properties
		}
		for i, line := range lines {
			lines[i] = text.Escape(line)
		}
		fmt.Fprintf(&out, "::%s %s::%s\n", level, properties, githubData.Replace(strings.Join(lines, "\n")))
	}
	for _, f := range r.titled(finding.Invalid, finding.Error) {
		annotate("error", string(f.Reason), f.Location, f.Message)
	}
	for _, f := range r.titled(finding.Unchecked, finding.Warning) {
		annotate("warning", string(f.Reason), f.Location, f.Message)
	}
	for _, o := range r.Objects {
		if o.Change.Matters() {
			annotate("notice", "Change", o.Location, append([]string{o.Title() + ": " + o.Change.String()}, o.Change.Details()...)...)
		}
	}
	for _, level := range []string{"error", "warning", "notice"} {
		if printed[level] > maxAnnotations {
			fmt.Fprintf(&out, "GitHub annotates only the first %d of these %s. This log has them all.\n",
				maxAnnotations, text.Count(printed[level], level))
		}
	}
	_, err := io.WriteString(w, out.String()+strings.Join(r.summary(text.Escape), "\n")+"\n")
	return err
}

// fromRepositoryRoot is the path by which GitHub knows a file, also when check runs in a subfolder.
func fromRepositoryRoot(file string) string {
	if absolute, err := filepath.Abs(file); err == nil && exists(file) {
		for dir := filepath.Dir(absolute); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if exists(filepath.Join(dir, ".git")) {
				return strings.TrimPrefix(absolute, dir+string(filepath.Separator))
			}
		}
	}
	return filepath.Clean(file)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
