package text

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// EscapeJSON makes encoded JSON safe to print. It decodes to the same value.
func EscapeJSON(encoded []byte) []byte {
	return escapeEncoded(encoded, func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

// EscapeYAML makes one YAML document without comments safe to print. It decodes to the same value.
func EscapeYAML(encoded []byte) ([]byte, error) {
	escape := func(r rune) string { return fmt.Sprintf(`\U%08x`, r) }
	if bytes.Equal(escapeEncoded(encoded, escape), encoded) {
		return encoded, nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(encoded, &root); err != nil {
		return nil, err
	}
	quoteUnsafe(&root)
	var quoted bytes.Buffer
	encoder := yaml.NewEncoder(&quoted)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(&root), encoder.Close())
	return escapeEncoded(quoted.Bytes(), escape), err
}

// quoteUnsafe picks double quotes, the only style of YAML scalar that has escapes.
func quoteUnsafe(node *yaml.Node) {
	if Escape(node.Value) != node.Value {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnsafe(child)
	}
}

// ForXML spells out the control characters of s, most of which XML cannot hold. EscapeXML does the rest.
func ForXML(s string) string {
	return replaceUnprintable(s, func(r rune) string {
		if unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return spell(r)
		}
		return string(r)
	})
}

// EscapeXML makes an XML document without namespaces safe to print. It decodes to the same value.
func EscapeXML(encoded []byte) ([]byte, error) {
	// Encoding it again turns CDATA sections, which have no escapes, into plain text.
	var plain bytes.Buffer
	decoder, encoder := xml.NewDecoder(bytes.NewReader(encoded)), xml.NewEncoder(&plain)
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if err := encoder.EncodeToken(token); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	indented := bytes.ReplaceAll(plain.Bytes(), []byte("&#x9;"), []byte("\t"))
	return escapeEncoded(indented, func(r rune) string { return fmt.Sprintf("&#x%x;", r) }), err
}

// escapeEncoded writes with a format's own escape each character that a terminal
// would obey, and one character of each CI command.
func escapeEncoded(encoded []byte, escape func(rune) string) []byte {
	escaped := replaceUnprintable(string(encoded), func(r rune) string {
		if r == '\n' || r == '\t' {
			return string(r)
		}
		return escape(r)
	})
	escaped = inlineCommand.ReplaceAllString(escaped, "##${1}"+escape('['))
	return []byte(leadingCommand.ReplaceAllString(escaped, "${1}"+escape(':')+":"))
}
