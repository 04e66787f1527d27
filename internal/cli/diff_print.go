package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
)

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

func printDiff(w io.Writer, fromLabel, toLabel string, from, to json.RawMessage) error {
	before, errBefore := asYAML(masked(nil, from))
	after, errAfter := asYAML(masked(from, to))
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	colours := map[byte]string{'-': "31", '+': "32", '@': "36"}
	if !isTerminal(w) || os.Getenv("NO_COLOR") != "" {
		colours = nil
	}
	for line := range strings.Lines(udiff.Unified(fromLabel, toLabel, before, after)) {
		if colour := colours[line[0]]; colour != "" {
			line = "\x1b[" + colour + "m" + strings.TrimSuffix(line, "\n") + "\x1b[0m\n"
		}
		fmt.Fprint(w, line)
	}
	return nil
}
