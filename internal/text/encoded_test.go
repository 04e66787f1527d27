package text_test

import (
	"encoding/json"
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/text"
)

var unsafeValues = map[string]string{
	"commands in any letter case":           "a ##[error]b ##VSO[task.complete] ###[c",
	"a command at the start":                "::error::a",
	"a command at the start of later lines": "a\n::error::b\n \u00a0::Stop-Commands::c\n",
	"a command where a long line is folded": strings.Repeat("word ::error::a ", 20),
	"changes of direction":                  "a\u202eb\u2066c\U000e0041",
	"what only looks like an escape":        `##\u005b \U0000005b &#x5b; &#x9; ]]> ##[`,
}

func assertSafe(t *testing.T, printed []byte) {
	t.Helper()
	assert.NotRegexp(t, `(?im)##(vso)?\[|^[\s\p{Zs}]*::|[^\n\t\PC]`, string(printed))
}

func TestEscapedDataIsSafeAndDecodesToTheSameValue(t *testing.T) {
	for name, value := range unsafeValues {
		want := map[string][]string{value: {value, "yes", "1"}}
		t.Run("JSON with "+name, func(t *testing.T) {
			encoded, err := json.MarshalIndent(want, "", "  ")
			require.NoError(t, err)
			assertSafe(t, text.EscapeJSON(encoded))
			assert.JSONEq(t, string(encoded), string(text.EscapeJSON(encoded)))
		})
		t.Run("YAML with "+name, func(t *testing.T) {
			encoded, err := yaml.Marshal(want)
			require.NoError(t, err)
			escaped, err := text.EscapeYAML(encoded)
			require.NoError(t, err)
			assertSafe(t, escaped)
			var got map[string][]string
			require.NoError(t, yaml.Unmarshal(escaped, &got))
			assert.Equal(t, want, got)
		})
		t.Run("XML with "+name, func(t *testing.T) {
			type element struct {
				Attribute string `xml:",attr"`
				Body      string `xml:",cdata"`
			}
			encoded, err := xml.Marshal(element{value, value})
			require.NoError(t, err)
			escaped, err := text.EscapeXML(encoded)
			require.NoError(t, err)
			assertSafe(t, escaped)
			var got element
			require.NoError(t, xml.Unmarshal(escaped, &got))
			assert.Equal(t, element{value, value}, got)
		})
	}
}

func TestSafeYAMLKeepsItsLayout(t *testing.T) {
	const script = "run: |\n  echo a\n  echo b\n"
	escaped, err := text.EscapeYAML([]byte(script))
	require.NoError(t, err)
	assert.Equal(t, script, string(escaped))
}
