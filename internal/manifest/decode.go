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
// value, and a second parser, only when asked, the lines of that.
type chunk struct {
	file *file
	text []byte
	// firstLine is the number in the file of the text's first line.
	firstLine int
	// onlyAt stands for every line of a text whose lines are not the file's, such as a quoted string.
	onlyAt *finding.Location
	tree   func() (*yaml.Node, error)
	lines  func() []string
	// Once it is parsed, it has a value, a problem, or neither if it is empty.
	value   any
	problem *Problem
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

var (
	newline      = []byte("\n")
	badSeparator = regexp.MustCompile(`^---\s*[^\s#]`)
	topLevelKind = regexp.MustCompile(`(?m)(?:^|\r)kind:`)
)

// chunks splits a file where kubectl does. One with a problem ends it.
func (f *file) chunks() (chunks []*chunk) {
	// With no newline after it, the reader loses a last line that just fills its buffer.
	ended := io.MultiReader(bytes.NewReader(bytes.TrimSuffix(f.text, newline)), bytes.NewReader(newline))
	reader := utilyaml.NewYAMLReader(bufio.NewReader(ended))
	for line := 1; ; {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return chunks
		} else if err != nil {
			whole, last := newChunk(f, f.text, 1), newChunk(f, nil, line)
			last.problem = &Problem{whole.at(slices.IndexFunc(whole.lines(), badSeparator.MatchString) + 1), err.Error()}
			return append(chunks, last)
		}
		chunks = append(chunks, newChunk(f, text, line))
		line += bytes.Count(text, newline) + 1 // The reader drops the separator.
	}
}

// splitJSON cuts off each JSON value that starts a chunk: jq prints several with no separator.
func (c *chunk) splitJSON() (parts []*chunk) {
	for utilyaml.IsJSONBuffer(c.text) {
		decoder := json.NewDecoder(bytes.NewReader(c.text))
		if decoder.Decode(new(json.RawMessage)) != nil {
			break
		}
		first, rest := c.text[:decoder.InputOffset()], c.text[decoder.InputOffset():]
		parts = append(parts, newChunk(c.file, first, c.firstLine))
		c = newChunk(c.file, rest, c.firstLine+bytes.Count(first, newline))
	}
	return append(parts, c)
}

func (r *reader) parse(f *file) (parts []*chunk) {
	for _, c := range f.chunks() {
		for _, part := range c.splitJSON() {
			if part.problem == nil {
				part.value, part.problem = r.parseChunk(part)
			}
			parts = append(parts, part)
		}
		r.parsed += len(c.text)
		if r.Progress != nil {
			r.Progress(r.parsed, r.size)
		}
	}
	return parts
}

func (r *reader) parseChunk(c *chunk) (any, *Problem) {
	if err := r.limitAliases(c); err != nil {
		return nil, &Problem{c.start(), err.Error()}
	}
	if value, parsed := r.values[string(c.text)]; parsed {
		return value, nil
	}
	value, err := valueOf(c.text)
	if err != nil {
		return nil, new(c.withVariableHint(c.place(err)))
	}
	if kinds := topLevelKind.FindAllIndex(c.text, 2); len(kinds) > 1 {
		at, cause := kinds[1][0], `a second object starts with no line of "---" before it`
		if c.text[at] == '\r' {
			cause = "its lines end with CR alone and not with LF or CRLF, which hides where a second object starts"
		}
		return nil, &Problem{c.atOffset(at), cause + ", so kubectl would drop one of the two"}
	}
	r.values[string(c.text)] = value
	return value, nil
}

func valueOf(text []byte) (value any, err error) {
	var raw json.RawMessage
	if err := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096).Decode(&raw); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if raw != nil {
		err = utiljson.Unmarshal(raw, &value)
	}
	if err == nil && deeperThan(value, maxDepth) {
		err = errTooDeep
	}
	return value, err
}

// decode adds a file's objects and problems to the input, or skips the file.
func (r *reader) decode(f *file) {
	// Helm's template is a manifest only once it is rendered.
	if f.inChartTemplates && bytes.Contains(f.text, []byte("{{")) {
		r.Skipped = append(r.Skipped, f.name)
		return
	}
	parts := r.parse(f)
	found := inputOf(parts)
	if found.Documents == nil && found.Problems != nil && f.inFolder && f.isForeign(parts) {
		r.Skipped = append(r.Skipped, f.name)
		return
	}
	if f.built {
		assignOrigins(found.Documents, f.origins)
	}
	for _, d := range found.Documents {
		d.Excluded = r.Exclude != nil && r.excludes(d.Location().File)
	}
	r.Documents, r.Problems = append(r.Documents, found.Documents...), append(r.Problems, found.Problems...)
}

// inputOf has the objects and the problems of some parsed chunks.
func inputOf(parts []*chunk) (in Input) {
	for _, part := range parts {
		if part.problem != nil {
			in.Problems = append(in.Problems, *part.problem)
		} else if part.value != nil {
			in.add(part, nil, part.value)
		}
	}
	return in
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
