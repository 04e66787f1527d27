package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/capiguard/capiguard/internal/text"
)

// choice is a flag that takes one of a few values.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

func addChoice(cmd *cobra.Command, name, shorthand, usage string, allowed ...string) *choice {
	c := &choice{allowed: allowed}
	cmd.Flags().VarP(c, name, shorthand, usage+" One of: "+strings.Join(allowed, ", ")+".")
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return c
}

func addOutput(cmd *cobra.Command, formats ...string) *choice {
	return addChoice(cmd, "output", "o", "Output format.", formats...)
}

func (c *choice) isData() bool { return c.value == "json" || c.value == "yaml" }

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

func orNone(value string) string {
	if value == "" {
		return "<none>"
	}
	return value
}
