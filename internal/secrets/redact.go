package secrets

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// redacted takes the place of a value in a message.
const redacted = "[redacted]"

// shortest is the length from which text in a message cannot be part of a value by chance.
const shortest = 8

var (
	// termPattern finds a run of the characters that a message does not use to set a value apart.
	termPattern = regexp.MustCompile("[^\\s\"'`\\\\,;:=(){}\\[\\]<>…]+")
	plainWord   = regexp.MustCompile(`^([A-Z]?[a-z]{1,15}|[A-Z]{1,6})$`)
	// dumps are parts of a message that hold values in forms that cannot be found again. Each keeps its first group.
	dumps = []*regexp.Regexp{
		// Cluster API quotes a patch's template, and what that rendered. Our own limit may have cut it short.
		regexp.MustCompile(`(?s)( template: )"(?:[^"\\]|\\.)*"?`),
		// A webhook compares an immutable spec with go-cmp, which cuts text where it differs.
		regexp.MustCompile(`(?s)(\b[Dd]iff: ).*[})]`),
		regexp.MustCompile(`(\[\](?:uint8|byte))\{[^}]*\}?`),
		// YAML's parsers and Kustomize quote what they could not read.
		regexp.MustCompile(`(\banchor )'[^']*'`),
		regexp.MustCompile("(?s)(cannot (?:decode|unmarshal) !!\\w+ )`.*`"),
		regexp.MustCompile(`(?i)((?:invalid|unsupported) map key:? |invalid yaml document separator: |invalid literal source ).*`),
		regexp.MustCompile(`(literal sources )\[.*?\]:`),
		// What a ${VARIABLE} stands for when it is not set.
		regexp.MustCompile(`(\$\{\w+:?[=-])[^}]+`),
	}
	leadingKey = regexp.MustCompile(`^(- )?[\w./-]+: `)
	// anchor names an object or a list. Anywhere else it could be a password that lacks its quotes.
	anchor    = regexp.MustCompile(`^&[a-z-]+ [{\[]`)
	fieldName = regexp.MustCompile(`^[a-z]*([A-Z]+[a-z]*)*$`)
	kindName  = regexp.MustCompile(`^([A-Z][A-Za-z\d]*)?(Cluster|Machine|Config|ControlPlane)(Template|Deployment|Set|Pool|Class)?$`)
)

// Redactor takes the values of some objects out of what is printed about them. It is not safe for concurrent use.
type Redactor struct {
	// IsPublished, if set, reports whether a [FreeForm] value is no secret because everyone can read it elsewhere.
	IsPublished func(value string) bool

	// hidden are the values that are not [Open].
	hidden map[string]Class
	// open are the terms of the other values, and of the names of all members.
	open map[string]bool
	// names are those of the objects and their namespaces, which no message can do without.
	names map[string]bool
	// spelt has the spellings of each hidden value that a message has been searched for.
	spelt map[string][]string
}

// NewRedactor knows the values of decoded objects.
func NewRedactor(objects ...map[string]any) *Redactor {
	r := &Redactor{hidden: map[string]Class{}, open: map[string]bool{}, names: map[string]bool{}, spelt: map[string][]string{}}
	for _, object := range objects {
		r.Add(object)
	}
	return r
}

// Add takes in the values of a decoded object, which may be nil.
func (r *Redactor) Add(object map[string]any) {
	metadata, _ := object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	r.names[fmt.Sprint(metadata["name"])], r.names[fmt.Sprint(metadata["namespace"])] = true, true
	top := Top(object)
	for name, member := range object {
		if name != "metadata" && name != "status" {
			r.add(top.Member(object, name), name, member)
		}
	}
	for name, member := range metadata {
		if name != "annotations" && name != "managedFields" {
			r.add(Place{zone: public}, name, member)
		}
	}
	for name, value := range annotations {
		r.addAnnotation(name, value)
	}
}

// addAnnotation reads a copy of the object as the object that it is, and leaves out our own record of it.
func (r *Redactor) addAnnotation(name string, value any) {
	var copied map[string]any
	switch text, _ := value.(string); {
	case strings.HasPrefix(name, "capiguard.io/"):
	case strings.HasPrefix(text, `{"apiVersion"`) && json.Unmarshal([]byte(text), &copied) == nil:
		r.Add(copied)
	default:
		r.add(Place{zone: userNamed}.named(name), name, value)
	}
}

func (r *Redactor) add(at Place, name string, value any) {
	r.open[name] = true
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			r.add(at.Member(value, name), name, member)
		}
	case []any:
		for i, item := range value {
			r.add(at.Item(value, i), name, item)
		}
	default:
		text := fmt.Sprint(value)
		if class := at.Judge(value); class != Open {
			r.hidden[text] = max(r.hidden[text], class)
		} else if !r.open[text] {
			for _, part := range append(termPattern.FindAllString(text, -1), text) {
				r.open[part] = true
			}
		}
	}
}

// Shows reports whether a value that has a class where it stands may be printed. A patch can copy a secret to any place.
func (r *Redactor) Shows(value string, class Class) bool {
	if class == Secret || class == FreeForm && !r.isPublished(value) {
		return false
	}
	for secret, class := range r.hidden {
		if class != Secret || r.names[secret] {
			continue
		}
		if secret == value && !isHarmless(value) || len(secret) >= shortest && strings.Contains(value, secret) {
			return false
		}
	}
	return true
}

func (r *Redactor) isPublished(value string) bool {
	return r.IsPublished != nil && r.IsPublished(value)
}

// hides reports whether one of the values that are not open must stay out of messages.
func (r *Redactor) hides(value string) bool {
	return r.hidden[value] == Secret && !r.names[value] || !r.open[value] && !r.isPublished(value)
}

// Quoted redacts the words of another program, such as a denial. They may hold a value whole or in part, in any spelling.
func (r *Redactor) Quoted(words string) string { return r.redactTerms(r.redactWhole(words), true) }

// Message redacts a message of ours, which may quote another program. An ordinary word stays, though a value may be the same.
func (r *Redactor) Message(words string) string { return r.redactTerms(r.redactWhole(words), false) }

// redactWhole finds whole values, their lines, and credentials.
func (r *Redactor) redactWhole(words string) string {
	for _, dump := range dumps {
		words = dump.ReplaceAllString(words, "${1}"+redacted)
	}
	var found []string
	for value := range r.hidden {
		if r.spelt[value] == nil {
			r.spelt[value] = spellings(value)
		}
		for _, spelt := range r.spelt[value] {
			if strings.Contains(words, spelt) && r.hides(value) {
				found = append(found, spelt)
			}
		}
	}
	slices.SortFunc(found, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	for _, secret := range found {
		words = strings.ReplaceAll(words, secret, redacted)
	}
	for _, secret := range credentialsIn(words) {
		switch {
		case r.open[secret], strings.Contains(secret, redacted):
		case plainWord.MatchString(secret): // After a colon, it is likely to be the next word of a sentence.
			words = strings.ReplaceAll(words, "="+secret, "="+redacted)
		default:
			words = strings.ReplaceAll(words, secret, redacted)
		}
	}
	return words
}

// spellings are the ways in which a message may hold a value or one of its lines: plain, quoted by Go, JSON or both, and in base64.
func spellings(value string) []string {
	var twice []string
	all := []string{base64.StdEncoding.EncodeToString([]byte(value))}
	for _, part := range slices.Compact(append(strings.Split(value, "\n"), value)) {
		part = strings.TrimSpace(part)
		if len(part) >= shortest || part == value {
			inside := func(quoted string) string { return quoted[1 : len(quoted)-1] }
			asJSON, _ := json.Marshal(part) // Text always encodes.
			all = append(all, part, inside(strconv.Quote(part)), inside(string(asJSON)))
			twice = append(twice, inside(strconv.Quote(string(asJSON))))
		}
	}
	for i, spelt := range all {
		if len(spelt) < shortest || plainWord.MatchString(spelt) {
			all[i] = `"` + spelt + `"`
		}
	}
	return append(slices.Compact(all), twice...)
}

// redactTerms finds short values, and the parts of a value that was cut or taken apart.
func (r *Redactor) redactTerms(words string, foreign bool) string {
	var out strings.Builder
	done := 0
	for _, span := range termPattern.FindAllStringIndex(words, -1) {
		text := strings.TrimRight(words[span[0]:span[1]], ".")
		isQuoted := span[0] > 0 && strings.ContainsAny(words[span[0]-1:span[0]], "\"'`")
		isWord := plainWord.MatchString(text) && !isQuoted
		_, isWhole := r.hidden[text]
		if isWhole && (foreign || !isWord && !isHarmless(text)) && len(text) > 2 && r.hides(text) ||
			!isWord && r.isPartOfHidden(text) || foreign && r.isWordOfSecret(text) {
			out.WriteString(words[done:span[0]] + redacted)
			done = span[0] + len(text)
		}
	}
	return out.String() + words[done:]
}

// couldBePart leaves out the terms that tell nothing of a value in which they are found.
func (r *Redactor) couldBePart(text string) bool {
	const shortestPart = 6
	return len(text) >= shortestPart && !r.open[text] && !isHarmless(text) && !kindName.MatchString(text)
}

// isWordOfSecret finds a word of a command or a URL's password, in any case. A file has too many ordinary words for that.
func (r *Redactor) isWordOfSecret(text string) bool {
	if !r.couldBePart(text) {
		return false
	}
	isSame := func(word string) bool { return strings.EqualFold(word, text) }
	for value, class := range r.hidden {
		if class == Secret && !hasLines(value) && r.hides(value) &&
			(isSame(value) || slices.ContainsFunc(strings.FieldsFunc(value, endsRun), isSame)) {
			return true
		}
	}
	return false
}

func (r *Redactor) isPartOfHidden(text string) bool {
	if !r.couldBePart(text) {
		return false
	}
	for value := range r.hidden {
		if strings.Contains(value, text) && r.hides(value) {
			return true
		}
	}
	return false
}

// Line is as much of a line of a manifest as is known to be harmless. It may be one that could not be parsed.
func (r *Redactor) Line(line string) string {
	key := leadingKey.FindString(line)
	if name := strings.Trim(key, "- :"); r.isPartOfHidden(name) || !r.open[name] && !fieldName.MatchString(name) {
		return Hidden
	}
	for _, span := range termPattern.FindAllStringIndex(line[len(key):], -1) {
		start := len(key) + span[0]
		if text := line[start : len(key)+span[1]]; !r.showsInLine(text) && !anchor.MatchString(line[start:]) {
			return strings.TrimRight(line[:start], `"'`) + Hidden
		}
	}
	return line
}

func (r *Redactor) showsInLine(text string) bool {
	if r.open[text] {
		return r.Shows(text, Open)
	}
	for value := range r.hidden {
		if strings.Contains(value, text) && !r.hides(value) {
			return !r.isPartOfHidden(text) && r.hidden[text] != Secret
		}
	}
	return strings.Trim(text, "-|+") == ""
}
