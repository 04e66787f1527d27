package manifest

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// maxLine keeps a minified file out of a report.
const maxLine = 160

// at is a line of the chunk, counted from 1.
func (c *chunk) at(line int) finding.Location {
	lines := c.lines()
	line = min(max(line, 1), len(lines))
	return c.location(line, lines[line-1])
}

func (c *chunk) location(number int, line string) finding.Location {
	if c.onlyAt != nil {
		return *c.onlyAt
	}
	line = text.Clip(strings.TrimSpace(line), maxLine)
	at := finding.Location{File: c.file.name, Line: c.firstLine + number - 1, Text: line, Built: c.file.built, Commit: c.file.commit}
	if template := c.helmTemplate(); template != "" && c.file.isOutput {
		at.File, at.Line, at.Built = cmp.Or(c.file.templates()[template], template), 0, true
	}
	return at
}

// helmSource is the comment that Helm puts before each document.
var helmSource = regexp.MustCompile(`^(?:---\s*\n)?# Source: (\S[^\r\n]{0,400})`)

// helmTemplate is the file that Helm has rendered the chunk from, or "". It starts with the chart's name.
func (c *chunk) helmTemplate() string {
	if match := helmSource.FindSubmatch(c.text); match != nil {
		return string(bytes.TrimSpace(match[1]))
	}
	return ""
}

// IsFromChart reports whether Helm has rendered the object.
func (d *Document) IsFromChart() bool { return d.chunk != nil && d.chunk.helmTemplate() != "" }

// atOffset is the line that holds a byte of the chunk.
func (c *chunk) atOffset(offset int) finding.Location {
	return c.at(bytes.Count(c.text[:min(max(offset, 0), len(c.text))], newline) + 1)
}

// start is the chunk's first line that holds a value.
func (c *chunk) start() finding.Location {
	number := 0
	for line := range strings.Lines(string(c.text)) {
		number++
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !strings.HasPrefix(line, "---") {
			return c.location(number, line)
		}
	}
	return c.at(1)
}

// Location is where the object starts.
func (d *Document) Location() finding.Location {
	switch {
	case d.origin != nil:
		return d.origin.resource.Location()
	case d.chunk == nil: // The object comes from no file.
		return finding.Location{}
	case d.within != nil:
		if at, found := d.Locate(); found {
			return at
		}
	}
	return d.chunk.start()
}

// Locate finds a field. An item of a list is named by its index.
func (d *Document) Locate(path ...string) (finding.Location, bool) {
	if d.origin == nil && d.chunk != nil {
		return d.chunk.locate(slices.Concat(d.within, path))
	}
	if value, exists := valueAt(d.Object.Object, path...); exists && d.origin != nil {
		return d.origin.locate(path, value), true
	}
	return finding.Location{}, false
}

func (c *chunk) locate(path []string) (finding.Location, bool) {
	if node, line := c.find(path); node != nil {
		return c.at(line), true
	}
	return finding.Location{}, false
}

// find returns the value at a path, or nil, and the chunk's line that has its key.
func (c *chunk) find(path []string) (node *yaml.Node, line int) {
	root, err := c.tree()
	if err != nil || len(root.Content) == 0 {
		return nil, 0
	}
	node, line = root.Content[0], root.Content[0].Line
	for _, name := range path {
		if node, line = member(node, name, maxDepth); node == nil {
			break
		}
	}
	return node, line
}

// member follows aliases and merge keys to where a value is written.
func member(node *yaml.Node, name string, depth int) (value *yaml.Node, line int) {
	if depth == 0 {
		return nil, 0
	}
	switch node.Kind {
	case yaml.AliasNode:
		return member(node.Alias, name, depth-1)
	case yaml.SequenceNode:
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(node.Content) {
			return node.Content[i], node.Content[i].Line
		}
	case yaml.MappingNode:
		var merged []*yaml.Node
		for pair := range slices.Chunk(node.Content, 2) {
			switch key, written := pair[0], pair[1]; {
			case key.Value == name:
				value, line = written, key.Line // Of two, the last counts.
			case key.Value == "<<" && written.Kind == yaml.SequenceNode:
				merged = append(merged, written.Content...)
			case key.Value == "<<":
				merged = append(merged, written)
			}
		}
		if value != nil {
			return value, line
		}
		for _, source := range merged {
			if value, line = member(source, name, depth-1); value != nil {
				return value, line
			}
		}
	}
	return nil, 0
}
