// Package text keeps what users and other programs wrote from being taken for
// anything but text, by a terminal or by a CI runner that reads the log.
package text

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var (
	// inlineCommand is obeyed anywhere in a line: "##[" by GitHub Actions and Azure Pipelines, "##vso[" by the latter,
	// "##teamcity[" by TeamCity.
	inlineCommand = regexp.MustCompile(`##(\w*)\[`)
	// leadingCommand is obeyed by GitHub Actions, which first trims the line.
	leadingCommand = regexp.MustCompile(`(?m)^([\s\p{Zs}]*)::`)
)

// Line makes s one printable line, for a message that is stored or sent on.
// Runs of white space become a space, and control characters are spelt out.
func Line(s string) string { return Printable(strings.Join(strings.Fields(s), " ")) }

// Escape makes s safe to print as one line, on a terminal or in a CI job.
func Escape(s string) string { return Defuse(Printable(s)) }

// Printable spells out every character of s that is not printable, as \n, \x1b or \u202e.
func Printable(s string) string { return replaceUnprintable(s, spell) }

// Defuse puts a space into everything in s that a CI runner would take for a command.
func Defuse(s string) string {
	return leadingCommand.ReplaceAllString(inlineCommand.ReplaceAllString(s, "## $1["), "$1: :")
}

func spell(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") }

func replaceUnprintable(s string, replacement func(rune) string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(replacement(r))
		}
	}
	return out.String()
}

// Clip cuts s to about limit bytes, and shows that it did.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

// Count is n with a noun that takes a plain s.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
