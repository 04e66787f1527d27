package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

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

// reportFile is a value of --report, by which one run serves several readers.
type reportFile struct{ format, path string }

func addReportFiles(cmd *cobra.Command, into *[]reportFile) {
	cmd.Flags().Var(parsedFlag{"FORMAT=FILE", func(value string) error {
		format, path, _ := strings.Cut(value, "=")
		if !slices.Contains(reportFormats, format) || path == "" {
			return fmt.Errorf("give FORMAT=FILE, with one of %s", strings.Join(reportFormats, ", "))
		}
		*into = append(*into, reportFile{format, path})
		return nil
	}}, "report", "Also write the report to a file, in one of the formats of -o. May be repeated.")
}

func writeReports(files []reportFile, outcome *report.Report) error {
	for _, file := range files {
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
