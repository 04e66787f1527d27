package secrets

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A stand-in is text that takes the place of a secret. It is of one of two forms.
const (
	// digestPrefix begins a fast digest. It tells whether two values are equal, and would confirm a guess, so it is never stored.
	digestPrefix = "digest:"
	// sealPrefix begins a slow, salted hash of a digest: see [Seal].
	sealPrefix = "sealed:"
)

var standIn = regexp.MustCompile(digestPrefix + `[0-9a-f]{32}|` + sealPrefix + `[0-9][\w-]{16}`)

func mayHoldStandIn(text string) bool {
	return strings.Contains(text, digestPrefix) || strings.Contains(text, sealPrefix)
}

// FindStandIns returns the digests and seals in text, in order.
func FindStandIns(text string) (found []string) {
	ReplaceStandIns(text, func(standIn string) string {
		found = append(found, standIn)
		return ""
	})
	return found
}

// ReplaceStandIns replaces each digest and seal in text.
func ReplaceStandIns(text string, replacement func(standIn string) string) string {
	if !mayHoldStandIn(text) {
		return text
	}
	return standIn.ReplaceAllStringFunc(text, replacement)
}

// Hidden is printed in place of a value that may not be shown.
const Hidden = "(hidden)"

// IsDigest tells a digest from a seal.
func IsDigest(standIn string) bool { return strings.HasPrefix(standIn, digestPrefix) }

// Digest is the stand-in for a decoded value.
func Digest(value any) string {
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return fmt.Sprintf("%s%.16x", digestPrefix, sha256.Sum256(text))
}

// Values are secrets by their stand-ins.
type Values map[string]any

// Conceal returns a copy of a decoded object with a digest in place of each value of the class [Secret], and those values.
func Conceal(object map[string]any) (map[string]any, Values) {
	values := Values{}
	return Replace(object, func(at Place, value any) any {
		if !at.Conceals(value) {
			return value
		}
		digest := Digest(value)
		values[digest] = value
		return digest
	}), values
}

// Conceals reports whether [Conceal] replaces a value that stands at p. A user's own text must never be taken for a stand-in.
func (p Place) Conceals(value any) bool {
	text, _ := value.(string)
	return p.Judge(value) == Secret || mayHoldStandIn(text)
}

// Add takes in every text and number of a decoded object, under its digest.
func (v Values) Add(object map[string]any) {
	Replace(object, func(_ Place, value any) any {
		if _, isBoolean := value.(bool); value != nil && !isBoolean {
			v[Digest(value)] = value
		}
		return nil
	})
}

// Reveal undoes [Conceal] in a copy of value, which lies at the path at. Missing are the paths of the stand-ins that are not known.
func (v Values) Reveal(at string, value any) (revealed any, missing []string) {
	switch value := value.(type) {
	case map[string]any:
		members := make(map[string]any, len(value))
		for _, name := range slices.Sorted(maps.Keys(value)) {
			member, below := v.Reveal(strings.TrimPrefix(at+"."+name, "."), value[name])
			members[name], missing = member, append(missing, below...)
		}
		return members, missing
	case []any:
		items := make([]any, len(value))
		for i := range value {
			item, below := v.Reveal(fmt.Sprintf("%s[%d]", at, i), value[i])
			items[i], missing = item, append(missing, below...)
		}
		return items, missing
	case string:
		if known, found := v[value]; found {
			return known, nil
		} else if mayHoldStandIn(value) {
			return value, []string{at}
		}
	}
	return value, nil
}

// Redact takes these secrets, and any that their shape gives away, out of a user's note.
func (v Values) Redact(note string) string {
	r := NewRedactor()
	for _, value := range v {
		r.hidden[fmt.Sprint(value)] = Secret
	}
	return r.redactWhole(note)
}

// Mask makes text with stand-ins fit to print. Beside an earlier version, which may be "", it marks each secret that the earlier one lacks.
func Mask(before, after string) string {
	return ReplaceStandIns(after, func(standIn string) string {
		if before == "" || strings.Contains(before, standIn) {
			return Hidden
		}
		return "(hidden, changed)"
	})
}
