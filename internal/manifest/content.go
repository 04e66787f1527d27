package manifest

import (
	"bytes"
	"reflect"
)

// content is a file on one side of the change. One that is not there is like one with no data.
type content struct {
	unreadable bool
	text       []byte
	// values are all of it, if it is YAML or JSON that parses. If not, isText is set.
	values  []any
	isText  bool
	objects []*Document
}

func (r *reader) contentOf(path string) content {
	if mode, err := r.files.Type(path); err != nil || !mode.IsRegular() {
		return content{unreadable: !r.lacks(path)}
	}
	alone := r.subreader()
	f, _, err := alone.loadFile(fromWorkingDirectory(path))
	if err != nil {
		return content{unreadable: true}
	}
	found := content{text: bytes.ReplaceAll(f.text, []byte("\r\n"), newline), isText: true}
	if !hasManifestExtension(path) {
		return found
	}
	parts := alone.parse(f)
	// A comment can hold a directive of a template: Helm's, or ytt's.
	found.objects, found.isText = inputOf(parts).Documents, bytes.Contains(f.text, []byte("{{")) || bytes.Contains(f.text, []byte("#@"))
	for _, part := range parts {
		found.isText = found.isText || part.problem != nil
		if part.value != nil {
			found.values = append(found.values, part.value)
		}
	}
	return found
}

// equals passes over the comments and the layout of data.
func (c content) equals(other content) bool {
	if c.isText || other.isText {
		return !c.unreadable && !other.unreadable && bytes.Equal(c.text, other.text)
	}
	return !c.unreadable && !other.unreadable && reflect.DeepEqual(c.values, other.values)
}
