package server_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/server"
)

func TestTheReferenceListsEveryFlagWithItsDefault(t *testing.T) {
	defaults := map[string]string{}
	server.NewCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		if defaults[flag.Name] = flag.DefValue; flag.DefValue == "[]" {
			defaults[flag.Name] = ""
		}
	})

	page, err := os.ReadFile("../../docs/reference.md")
	require.NoError(t, err)
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z-]+)` \\| `?([^`|]*?)`? ?\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = row[2]
	}
	assert.Equal(t, defaults, documented)
}
