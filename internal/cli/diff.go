package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/undo"
	"github.com/capiguard/capiguard/internal/text"
)

func newDiff(s *session) *cobra.Command {
	return &cobra.Command{
		Use:   "diff (md/NAME | kcp/NAME) [FROM [TO]]",
		Short: "Show what changed between two revisions",
		Long:  "Show what changed between two revisions. TO is the newest unless given, and FROM the one before it.",
		Example: `  kubectl capiguard diff md/shop-workers
  kubectl capiguard diff kcp/shop-cp 2 5`,
		RunE: func(cmd *cobra.Command, args []string) error {
			t, rest, err := parseTarget(args, owners)
			if err != nil {
				return err
			}
			var numbers [2]int64
			for i, arg := range rest {
				number, err := strconv.ParseInt(arg, 10, 64)
				if err != nil || number < 1 || i >= len(numbers) {
					return fmt.Errorf("unexpected argument %q: give at most two revision numbers", arg)
				}
				numbers[i] = number
			}
			owner, err := s.open(cmd.Context(), t)
			if err != nil {
				return err
			}
			return s.diff(owner, numbers[0], numbers[1])
		},
	}
}

func (s *session) diff(owner *unstructured.Unstructured, from, to int64) error {
	h, err := historyOf(owner)
	if err != nil {
		return err
	}
	if to == 0 {
		to = h.Revisions[0].Revision
	}
	if from == 0 {
		if from = to - 1; len(h.Revisions) == 1 {
			say(s.stderr, "%s has only revision %d, so there is no change to show", capi.Short(owner), to)
			return nil
		}
	}
	for _, number := range []int64{from, to} {
		if err := undo.Kept(h, number); err != nil {
			return err
		}
	}
	difference, errDifference := h.Between(from, to)
	before, errBefore := h.At(from)
	after, errAfter := h.At(to)
	if err := errors.Join(errDifference, errBefore, errAfter); err != nil {
		return err
	}
	for _, field := range difference.AlsoChanged {
		s.warn("%s changed too, and is not shown: its values are not kept", field)
	}
	return printDiff(s.stdout, revisionLabel(owner, from), revisionLabel(owner, to), before, after)
}

func revisionLabel(owner *unstructured.Unstructured, number int64) string {
	return fmt.Sprintf("%s revision %d", capi.Short(owner), number)
}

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
	encoded, err := jsonToYAML(fields)
	var lines strings.Builder
	for line := range strings.Lines(string(encoded)) {
		lines.WriteString(text.Escape(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return lines.String(), err
}

func printDiff(w io.Writer, fromLabel, toLabel string, from, to json.RawMessage) error {
	before, errBefore := asYAML(from)
	after, errAfter := asYAML(to)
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
