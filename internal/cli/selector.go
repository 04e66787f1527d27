package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
)

var errObjectAndSelector = errors.New("give an object or -l, not both")

// addSelector adds -l, which selects Clusters by their own labels. Without it, s.selector is empty and selects everything.
func (s *session) addSelector(cmd *cobra.Command) {
	s.selector = labels.Everything()
	cmd.Flags().VarP(parsedFlag{"string", func(value string) (err error) {
		s.selector, err = labels.Parse(value)
		return err
	}}, "selector", "l", "Only the Clusters with these labels, such as env=prod or 'tier in (a,b)'.")
	_ = cmd.RegisterFlagCompletionFunc("selector", cobra.NoFileCompletions) // The flag exists.
}

// errNoMatch keeps a pipeline with a misspelt label from passing.
func (s *session) errNoMatch() error {
	return fmt.Errorf("no Cluster in %s matches -l %s", cmp.Or(s.namespace, "any namespace"), s.selector)
}
