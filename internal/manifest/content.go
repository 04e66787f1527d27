package manifest

import (
	"bytes"
	"reflect"
)

// content is a file on one side of the change.
type content struct {
	exists, unreadable bool
	text               []byte
	// values are set, with isData, if it is YAML or JSON that parses.
	isData  bool
	values  []any
	objects []*Document
}

func (r *reader) contentOf(path string) content {
	if mode, err := r.files.Type(path); err != nil || !mode.IsRegular() {
		return content{exists: !r.lacks(path), unreadable: !r.lacks(path)}
	}
	alone := &reader{files: r.files, commit: r.commit, values: r.values} // It is no input, so it has limits of its own.
	f, err := alone.loadFile(fromWorkingDirectory(path))
	if err != nil {
		return content{exists: true, unreadable: true}
	}
	found := content{exists: true, text: bytes.ReplaceAll(f.text, []byte("\r\n"), []byte("\n"))}
	if !hasManifestExtension(path) {
		return found
	}
	parts := alone.parse(f, func(int) {})
	// A comment can hold a directive of a template: Helm's, or ytt's.
	found.objects, found.isData = objectsIn(parts), !bytes.Contains(f.text, []byte("{{")) && !bytes.Contains(f.text, []byte("#@"))
	for _, part := range parts {
		found.isData = found.isData && part.problem == nil
		if part.value != nil {
			found.values = append(found.values, part.value)
		}
	}
	return found
}

// equals passes over the comments and the layout of data, and takes a file with no data for one that is not there.
func (c content) equals(other content) bool {
	switch {
	case c.unreadable || other.unreadable:
		return false
	case (c.isData || !c.exists) && (other.isData || !other.exists):
		return reflect.DeepEqual(c.values, other.values)
	default:
		return bytes.Equal(c.text, other.text)
	}
}
