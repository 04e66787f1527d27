package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
)

func (s *session) wantsData() bool { return s.output == "json" || s.output == "yaml" }

// messages is where a command tells what it does. With -o json or yaml, standard output is the data alone.
func (s *session) messages() io.Writer {
	if s.wantsData() {
		return s.stderr
	}
	return s.stdout
}

// say prints one line, with whatever an object put into it made harmless.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, text.Escape(fmt.Sprintf(format, args...)))
}

func (s *session) warn(format string, args ...any) { say(s.stderr, "Warning: "+format, args...) }

// warnOnce is for what a later request may find again.
func (s *session) warnOnce(warning string) {
	if !slices.Contains(s.warned, warning) {
		s.warned = append(s.warned, warning)
		s.warn("%s", warning)
	}
}

// sayEach prints a line for each item on standard error.
func (s *session) sayEach(prefix string, items []string) {
	for _, item := range items {
		say(s.stderr, "%s%s", prefix, item)
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// printData prints a value as JSON or YAML.
func printData(w io.Writer, format string, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	if format == "json" {
		_, err = w.Write(append(text.EscapeJSON(encoded), '\n'))
		return err
	}
	if encoded, err = jsonToYAML(encoded); err != nil {
		return err
	}
	if encoded, err = text.EscapeYAML(encoded); err != nil {
		return err
	}
	_, err = w.Write(encoded)
	return err
}

// printTable lines up rows as kubectl does. The first is the heading.
func printTable(w io.Writer, rows [][]string) error {
	table := printers.GetNewTabWriter(w)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = text.Printable(cell)
		}
		fmt.Fprintln(table, text.Defuse(strings.Join(cells, "\t")))
	}
	return table.Flush()
}

func orNone(value string) string { return cmp.Or(value, "<none>") }

// jsonToYAML escapes first, since YAML's parser refuses control characters. It
// refuses JSON's surrogate pairs too, so the escapes are YAML's own.
func jsonToYAML(encoded []byte) ([]byte, error) {
	var escaped []byte
	for _, r := range string(encoded) {
		if r < '\x7f' || unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
		} else {
			escaped = fmt.Appendf(escaped, `\U%08x`, r)
		}
	}
	return yaml.JSONToYAML(escaped)
}

// asYAML is for people: what cannot be printed is spelt out.
func asYAML(fields json.RawMessage) (string, error) {
	if fields == nil {
		return "", nil
	}
	encoded, err := jsonToYAML(fields)
	var lines strings.Builder
	for line := range strings.Lines(string(encoded)) {
		lines.WriteString(text.Escape(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return lines.String(), err
}

// masked makes fields from a history fit to print. It marks each secret that the earlier ones, which may be nil, do not have.
func masked(earlier, fields json.RawMessage) json.RawMessage {
	if fields == nil {
		return nil
	}
	return json.RawMessage(secrets.Mask(string(earlier), string(fields)))
}
