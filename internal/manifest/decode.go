package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/capiguard/capiguard/internal/finding"
)

// Document is one object of the input.
type Document struct {
	// Object must not be changed: documents with the same text share it.
	Object *unstructured.Unstructured

	chunk *chunk
	// within is the path to the object, if the chunk holds a List.
	within []string
	// origin is set for an object that Kustomize built from a local file.
	origin *origin
	// Excluded says that Sources.Exclude matches the file that it comes from, which was named outright or built.
	Excluded bool
}

// chunk is the text between two separators. kubectl's decoder gives its
// values, and a second parser, only when asked, their lines.
type chunk struct {
	file *file
	text []byte
	// firstLine is the number in the file of the text's first line.
	firstLine int
	// onlyAt stands for every line of a text whose lines are not the file's, such as a quoted string.
	onlyAt *finding.Location
	tree   func() (*yaml.Node, error)
	lines  func() []string
}

func newChunk(f *file, text []byte, firstLine int) *chunk {
	return &chunk{
		file: f, text: text, firstLine: firstLine,
		lines: sync.OnceValue(func() []string { return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n") }),
		tree: sync.OnceValues(func() (*yaml.Node, error) {
			var root yaml.Node
			err := yaml.Unmarshal(text, &root)
			return &root, err
		}),
	}
}

// chunks splits a file where kubectl does. A problem ends it.
func (f *file) chunks() (chunks []*chunk, problem *Problem) {
	// With no newline after it, the reader loses a last line that just fills its buffer.
	reader := utilyaml.NewYAMLReader(bufio.NewReader(io.MultiReader(bytes.NewReader(f.text), strings.NewReader(f.missingNewline()))))
	for line := 1; ; {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return chunks, nil
		} else if err != nil {
			whole := newChunk(f, f.text, 1)
			return chunks, &Problem{whole.at(slices.IndexFunc(whole.lines(), badSeparator.MatchString) + 1), err.Error()}
		}
		chunks = append(chunks, newChunk(f, text, line))
		line += bytes.Count(text, []byte("\n")) + 1 // The reader drops the separator.
	}
}

func (f *file) missingNewline() string {
	if bytes.HasSuffix(f.text, []byte("\n")) {
		return ""
	}
	return "\n"
}

// cutJSON splits off the JSON value that starts a chunk, if one does: jq prints
// several with no separator.
func (c *chunk) cutJSON() (value, rest *chunk) {
	decoder := json.NewDecoder(bytes.NewReader(c.text))
	if !utilyaml.IsJSONBuffer(c.text) || decoder.Decode(new(json.RawMessage)) != nil {
		return nil, c
	}
	end := decoder.InputOffset()
	return newChunk(c.file, c.text[:end], c.firstLine), newChunk(c.file, c.text[end:], c.firstLine+bytes.Count(c.text[:end], []byte("\n")))
}

// parsedChunk has a value, a problem, or neither if the chunk is empty.
type parsedChunk struct {
	chunk   *chunk
	value   any
	problem *Problem
}

// parse calls advance with the size of each chunk that it has finished.
func (r *reader) parse(f *file, advance func(size int)) (parts []parsedChunk) {
	chunks, problem := f.chunks()
	for _, c := range chunks {
		value, rest := c.cutJSON()
		for ; value != nil; value, rest = rest.cutJSON() {
			parts = append(parts, r.parseChunk(value))
		}
		parts = append(parts, r.parseChunk(rest))
		advance(len(c.text))
	}
	if problem != nil {
		parts = append(parts, parsedChunk{chunk: newChunk(f, nil, problem.Line), problem: problem})
	}
	return parts
}

var (
	badSeparator = regexp.MustCompile(`^---\s*[^\s#]`)
	topLevelKind = regexp.MustCompile(`(?m)(?:^|\r)kind:`)
)

func (r *reader) parseChunk(c *chunk) parsedChunk {
	if err := r.limitAliases(c); err != nil {
		return parsedChunk{chunk: c, problem: &Problem{c.start(), err.Error()}}
	}
	if value, parsed := r.values[string(c.text)]; parsed {
		return parsedChunk{chunk: c, value: value}
	}
	value, err := valueOf(c.text)
	if err != nil {
		return parsedChunk{chunk: c, problem: new(c.withVariableHint(c.problem(err)))}
	}
	if kinds := topLevelKind.FindAllIndex(c.text, 2); len(kinds) > 1 {
		at, cause := kinds[1][0], `a second object starts with no line of "---" before it`
		if c.text[at] == '\r' {
			cause = "its lines end with CR alone and not with LF or CRLF, which hides where a second object starts"
		}
		return parsedChunk{chunk: c, problem: &Problem{c.atOffset(at), cause + ", so kubectl would drop one of the two"}}
	}
	r.values[string(c.text)] = value
	return parsedChunk{chunk: c, value: value}
}

func valueOf(text []byte) (value any, err error) {
	var raw json.RawMessage
	if err := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096).Decode(&raw); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if raw != nil {
		err = utiljson.Unmarshal(raw, &value)
	}
	if err == nil && deeperThan(value, MaxDepth) {
		err = errTooDeep
	}
	return value, err
}

// decode adds a file's objects and problems to the input, or skips the file.
func (r *reader) decode(f *file, advance func(size int)) {
	if f.isHelmTemplate() {
		r.Skipped = append(r.Skipped, f.name)
		return
	}
	parts := r.parse(f, advance)
	var found Input
	found.addAll(parts)
	if found.Documents == nil && found.Problems != nil && f.isForeign(parts) {
		r.Skipped = append(r.Skipped, f.name)
		return
	}
	if f.built {
		assignOrigins(found.Documents, f.origins)
	}
	for _, d := range found.Documents {
		d.Excluded = r.Exclude != nil && r.Excludes(d.Location().File)
	}
	r.Documents, r.Problems = append(r.Documents, found.Documents...), append(r.Problems, found.Problems...)
}

func objectsIn(parts []parsedChunk) []*Document {
	var found Input
	found.addAll(parts)
	return found.Documents
}

func (in *Input) addAll(parts []parsedChunk) {
	for _, part := range parts {
		if part.problem != nil {
			in.Problems = append(in.Problems, *part.problem)
		} else if part.value != nil {
			in.add(part.chunk, nil, part.value)
		}
	}
}

func (in *Input) add(c *chunk, within []string, value any) {
	fields, _ := value.(map[string]any)
	d := &Document{Object: &unstructured.Unstructured{Object: fields}, chunk: c, within: within}
	items, hasItems := fields["items"]
	switch {
	case d.Object.GetKind() == "" || d.Object.GetAPIVersion() == "":
		in.Problems = append(in.Problems, Problem{d.Location(), "this is not a Kubernetes object: it needs an apiVersion and a kind"})
	case hasItems && strings.HasSuffix(d.Object.GetKind(), "List"):
		list, _ := items.([]any)
		for i, item := range list {
			in.add(c, slices.Concat(within, []string{"items", fmt.Sprint(i)}), item)
		}
	default:
		in.Documents = append(in.Documents, d)
	}
}
