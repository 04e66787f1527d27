package text_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/text"
)

func TestLineAndEscape(t *testing.T) {
	for _, test := range []struct{ name, in, line, escaped string }{
		{"printable text is kept", `déjà 日本 "a" 'b' \n`, `déjà 日本 "a" 'b' \n`, `déjà 日本 "a" 'b' \n`},
		{"white space is joined or spelt out", " a\r\n\tb  c ", "a b c", ` a\r\n\tb  c `},
		{"a Unicode line separator is white space too", "a\u2028b", "a b", `a\u2028b`},
		{"terminal codes are spelt out", "\x1b[2J\a\x00\u009b", `\x1b[2J\a\x00\u009b`, `\x1b[2J\a\x00\u009b`},
		{"a change of direction is spelt out", "a\u202eb", `a\u202eb`, `a\u202eb`},
		{"a CI command is broken where it is printed", "##[error]a ##VSO[b] ###[c", "##[error]a ##VSO[b] ###[c", "## [error]a ## VSO[b] ### [c"},
		{"two colons are a command only at the start", "\u00a0 ::error::a ::1", "::error::a ::1", "\u00a0 : :error::a ::1"},
		{"invalid bytes are replaced", "a\x9bb", "a\ufffdb", "a\ufffdb"},
	} {
		t.Run(test.name, func(t *testing.T) {
			assert.Equal(t, test.line, text.Line(test.in))
			assert.Equal(t, test.escaped, text.Escape(test.in))
		})
	}
}

func TestClip(t *testing.T) {
	for _, test := range []struct{ name, in, want string }{
		{"text at the limit is whole", "abcd", "abcd"},
		{"longer text shows the cut", "abcde", "abcd…"},
		{"a character is never split", "ab€", "ab…"},
	} {
		t.Run(test.name, func(t *testing.T) { assert.Equal(t, test.want, text.Clip(test.in, 4)) })
	}
}

func TestOnlyOneIsSingular(t *testing.T) {
	for n, want := range []string{"0 machines", "1 machine", "2 machines"} {
		assert.Equal(t, want, text.Count(n, "machine"))
	}
}
