// Command demo-svg draws the output of make demo, from standard input, as a
// terminal that shows one step after another.
package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/text"
)

// What hack/demo.sh prints before each step, and after the last.
const (
	stepMark = "\n== "
	success  = "Every step went as it should."
)

const (
	columns = 126
	// A monospace character is about 0.6 of the font's size wide.
	fontSize, charWidth, lineHeight, margin = 13, 7.85, 17, 16
	// A step stays for a time to read it in.
	secondsPerStep, secondsPerLine = 3, 0.35
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo-svg:", err)
		os.Exit(1)
	}
}

func run() error {
	output, errRead := io.ReadAll(os.Stdin)
	checkout, errCheckout := os.Getwd()
	home, errHome := os.UserHomeDir()
	if err := errors.Join(errRead, errCheckout, errHome); err != nil {
		return err
	}
	steps, err := readSteps(string(output), checkout, home)
	if err != nil {
		return err
	}
	_, err = io.WriteString(os.Stdout, draw(steps))
	return err
}

// row is a line on the screen, with its class in the style sheet.
type row struct{ class, text string }

// readSteps refuses a run that failed, or that shows one of the private paths.
func readSteps(output string, private ...string) (steps [][]row, err error) {
	shown, _, finished := strings.Cut(output, stepMark+success)
	parts := strings.Split(shown, stepMark)[1:]
	if !finished || len(parts) == 0 {
		return nil, errors.New("this is not the output of a demo that went as it should")
	}
	for _, part := range parts {
		if i := slices.IndexFunc(private, func(path string) bool { return strings.Contains(part, path) }); i >= 0 {
			return nil, fmt.Errorf("the output holds the local path %s", private[i])
		}
		var rows []row
		for i, line := range strings.Split(strings.TrimSpace(part), "\n") {
			class := "output"
			switch {
			case i == 0:
				class = "title"
			case strings.HasPrefix(line, "$ "):
				class = "command"
			case strings.HasPrefix(line, "Error"):
				class = "error"
			}
			for _, piece := range wrap(text.Escape(line)) {
				rows = append(rows, row{class, piece})
			}
		}
		steps = append(steps, rows)
	}
	return steps, nil
}

// wrap breaks after a space where it can, and keeps every character.
func wrap(line string) (pieces []string) {
	rest := []rune(line)
	for len(rest) > columns {
		cut := columns
		for i := columns; i > columns/2; i-- {
			if rest[i-1] == ' ' {
				cut = i
				break
			}
		}
		pieces, rest = append(pieces, string(rest[:cut])), rest[cut:]
	}
	return append(pieces, string(rest))
}

// draw animates by CSS alone, since a README runs no script. A viewer that does not animate shows the longest step.
func draw(steps [][]row) string {
	seconds := func(step []row) float64 { return secondsPerStep + secondsPerLine*float64(len(step)) }
	total, longest := 0.0, 0
	for i, step := range steps {
		if total += seconds(step); len(step) > len(steps[longest]) {
			longest = i
		}
	}
	var style, body strings.Builder
	start := 0.0
	for i, step := range steps {
		end := start + seconds(step)
		fmt.Fprintf(&style, "@keyframes step%d { 0%% { opacity: 0 } %.2f%% { opacity: 1 } %.2f%%, 100%% { opacity: 0 } }\n",
			i, 100*start/total, 100*end/total)
		fmt.Fprintf(&style, "#step%[1]d { animation: step%[1]d %.2fs step-end infinite }\n", i, total)
		start = end
		opacity := 0
		if i == longest {
			opacity = 1
		}
		fmt.Fprintf(&body, "<g id=\"step%d\" opacity=\"%d\">\n", i, opacity)
		for n, r := range step {
			if r.text != "" {
				fmt.Fprintf(&body, "<text class=%q x=\"%d\" y=\"%d\">%s</text>\n", r.class, margin, margin+fontSize+n*lineHeight,
					html.EscapeString(r.text))
			}
		}
		body.WriteString("</g>\n")
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0[1]f" height="%[2]d"
		viewBox="0 0 %.0[1]f %[2]d" xml:space="preserve">
<title>The output of make demo</title>
<style>
text { font: %[3]dpx ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre; fill: #c9d1d9 }
.title { fill: #79c0ff; font-weight: bold }
.command { fill: #7ee787 }
.error { fill: #ffa198 }
%[4]s@media (prefers-reduced-motion) { g { animation: none !important } }
</style>
<rect width="100%%" height="100%%" rx="8" fill="#161b22"/>
%[5]s</svg>
`, columns*charWidth+2*margin, len(steps[longest])*lineHeight+2*margin, fontSize, style.String(), body.String())
}
