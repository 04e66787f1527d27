package manifest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/capiguard/capiguard/internal/finding"
)

// forms all hold the template and the pool. The lines are those of the pool's start and of its disk's size.
var forms = map[string]struct {
	text        string
	start, size int
}{
	"plain YAML":                    {plain, 9, 15},
	"a byte order mark":             {"\ufeff" + plain, 9, 15},
	"CRLF":                          {crlf(plain), 9, 15},
	"UTF-16 as PowerShell saves it": {utf16(unicode.LittleEndian, crlf(plain)), 9, 15},
	"big-endian UTF-16":             {utf16(unicode.BigEndian, plain), 9, 15},
	"no last newline":               {strings.TrimSpace(plain), 9, 15},
	"empty and comment-only documents": {
		"---\n---\n# nothing\n---\n\n---\n" + template + "--- # the pool\n---\n\n# here\n" + pool + "---\n", 18, 24,
	},
	"anchors and a merge key": {
		template + "---\napiVersion: example.com/v1\nkind: Pool\nmetadata:\n  name: workers\n" +
			"  x: &disk\n    size: 80\nspec:\n  disks:\n    - <<: *disk\n", 9, 14,
	},
	"a key given twice, of which kubectl takes the last": {strings.Replace(plain, "- size: 80", "- size: 1\n      size: 80", 1), 9, 16},
	"JSON objects one after another":                     {templateJSON + "\n" + poolJSON + "\n", 3, 4},
	"JSON objects between separators":                    {templateJSON + "\n---\n" + poolJSON, 4, 5},
	"a JSON List in UTF-16": {
		utf16(unicode.LittleEndian, crlf(`{"apiVersion": "v1", "kind": "List", "items": [`+"\n"+templateJSON+",\n"+poolJSON+"]}")), 4, 5,
	},
	"a List as kubectl get prints it": {
		"apiVersion: v1\nitems:\n" + item(template+"status:\n  ready: true") + item(pool) + "kind: List\nmetadata:\n  resourceVersion: \"\"\n",
		12, 18,
	},
	"what helm template prints": {
		"---\n# Source: shop/templates/off.yaml\n\n---\n# Source: shop/templates/a.yaml\n" + template +
			"---\n# Source: shop/templates/b.yaml\n" + pool, 0, 0, // The lines of a template are not those of its output.
	},
	"unrelated kinds, one with YAML inside it": {
		"apiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    kind: Pool\n    ---\n    b: &c d\n---\n" + plain, 17, 23,
	},
}

func TestEveryFormGivesTheSameObjectsAtTheirOwnLines(t *testing.T) {
	for name, form := range forms {
		t.Run(name, func(t *testing.T) {
			in := read(t, form.text)
			require.Empty(t, in.Problems)
			ours := slices.DeleteFunc(in.Documents, func(d *Document) bool { return d.Object.GetKind() == "ConfigMap" })
			require.Len(t, ours, 2)
			for i, want := range []struct {
				name string
				size int64
			}{{"größe", 40}, {"workers", 80}} {
				assert.Equal(t, want.name, ours[i].Object.GetName())
				assert.Equal(t, map[string]any{"disks": []any{map[string]any{"size": want.size}}}, ours[i].Object.Object["spec"])
			}
			assert.Equal(t, form.start, ours[1].Location().Line)
			assert.Contains(t, ours[1].Location().Text, "apiVersion")
			size, found := ours[1].Locate("spec", "disks", "0", "size")
			require.True(t, found)
			assert.Equal(t, form.size, size.Line)
			assert.Regexp(t, `size"?: 80(}.*)?$`, size.Text)
		})
	}
}

func TestALastLineAsLongAsTheReadersBufferIsKept(t *testing.T) {
	last := "last: " + strings.Repeat("x", 4096-len("last: "))
	assert.Contains(t, read(t, pool+last).Documents[0].Object.Object, "last")
}

var faults = map[string]struct {
	text  string
	line  int
	words string
}{
	"a tab":                          {"a:\n\tb: 1\n", 2, "broken YAML: found character"},
	"a second colon":                 {"a: 1\nb: c: d\n", 2, "mapping values are not allowed"},
	"an indentation of no level":     {"a:\n    b: 1\n  c: 2\nd: 3\n", 3, "did not find expected key"},
	"a key with no colon":            {"a: 1\nb\n\nc: 2\n", 2, "could not find expected ':'"},
	"a quote that is never closed":   {"a: 1\nb: 'c\nd: 2\ne: 3\n", 2, "unexpected end of stream"},
	"a variable in a flow mapping":   {"a: 1\nb: {name: ${NAME}}\nc: 2\n", 2, "did not find expected ','"},
	"an alias with no anchor":        {"a: *b\n", 1, "unknown anchor"},
	"an anchor that holds itself":    {"a: &a [*a]\n", 1, "contains itself"},
	"JSON with a comma missing":      {"{\n\"a\": 1\n\"b\": 2\n}\n", 3, "broken JSON: invalid character"},
	"JSON that is cut short":         {"{\n\"a\": [1,\n", 2, "broken JSON: it ends too soon"},
	"text after a separator":         {"# a\n--- b\n", 2, "invalid Yaml document separator"},
	"an object with no kind":         {"# a\napiVersion: v1\n", 2, "needs an apiVersion and a kind"},
	"an item that is no object":      {"apiVersion: v1\nkind: List\nitems:\n- 1\n", 4, "needs an apiVersion and a kind"},
	"two objects with no separator":  {template + pool, 9, "a second object starts"},
	"lines that end with a CR alone": {strings.ReplaceAll(plain, "\n", "\r"), 1, "its lines end with CR alone"},
}

func TestAFaultIsReportedAtItsLineInTheFile(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			in := read(t, template+"---\n"+fault.text)
			require.Len(t, in.Problems, 1)
			assert.Contains(t, in.Problems[0].Message, fault.words)
			assert.Equal(t, "<stdin>", in.Problems[0].File)
			assert.Equal(t, 8+fault.line, in.Problems[0].Line)
		})
	}
}

func TestAFaultDoesNotHideTheNext(t *testing.T) {
	in := read(t, "a: b: c\n---\n"+pool+"---\nd: e: f\n")
	require.Len(t, in.Problems, 2)
	assert.Equal(t, finding.Location{File: "<stdin>", Line: 11, Text: "d: e: f"}, in.Problems[1].Location)
	assert.Len(t, in.Documents, 1)
}
