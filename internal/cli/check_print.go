package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/report"
)

var reportFormats = []string{"text", "json", "junit", "markdown", "github"}

func printReport(w io.Writer, format string, outcome *report.Report) error {
	switch format {
	case "json":
		return printData(w, format, outcome)
	case "junit":
		return outcome.JUnit(w)
	case "markdown":
		return outcome.Markdown(w)
	case "github":
		return outcome.GitHub(w)
	default:
		return outcome.Text(w)
	}
}

// reportFiles is the flag --report, by which one run serves several readers.
type reportFiles []struct{ format, path string }

func (*reportFiles) String() string { return "" }
func (*reportFiles) Type() string   { return "FORMAT=FILE" }

func (r *reportFiles) Set(value string) error {
	format, path, _ := strings.Cut(value, "=")
	if !slices.Contains(reportFormats, format) || path == "" {
		return fmt.Errorf("give FORMAT=FILE, with one of %s", strings.Join(reportFormats, ", "))
	}
	*r = append(*r, reportFiles{{format, path}}...)
	return nil
}

func (r *reportFiles) write(outcome *report.Report) error {
	for _, file := range *r {
		var content bytes.Buffer
		if err := printReport(&content, file.format, outcome); err != nil {
			return err
		}
		if err := os.WriteFile(file.path, content.Bytes(), 0o666); err != nil {
			return fmt.Errorf("--report: %w", err)
		}
	}
	return nil
}

func exitFor(outcome *report.Report) error {
	switch {
	case outcome.Count(finding.Invalid) > 0:
		return exit(exitUnusable)
	case outcome.Count(finding.Error) > 0:
		return exit(exitRefused)
	case outcome.Count(finding.Unchecked) > 0:
		return exit(exitUnchecked)
	default:
		return nil
	}
}
