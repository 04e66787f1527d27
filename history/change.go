package history

import (
	"encoding/json"
	"errors"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/secrets"
)

// Change is one tracked field that differs. In an owner, a list counts as one field.
// Elsewhere the path can lead into a list, by a step such as "[pool-a]", and [Change.Apply] does not follow that.
type Change struct {
	// Path leads from the top of the object to the field.
	Path []string `json:"path"`
	// From and To are nil where the field is not set. They hold a stand-in for each secret.
	From   json.RawMessage `json:"from,omitempty"`
	To     json.RawMessage `json:"to,omitempty"`
	Effect Effect          `json:"effect"`
}

// Field is the path as Kubernetes writes it: spec.template.metadata.labels[pool].
func (c Change) Field() string {
	var field strings.Builder
	for i, name := range c.Path {
		switch {
		case i > 0 && i == len(c.Path)-1 && (c.Path[i-1] == "labels" || c.Path[i-1] == "annotations"):
			field.WriteString("[" + name + "]")
		case i == 0, keyed.IsItem(name):
			field.WriteString(name)
		default:
			field.WriteString("." + name)
		}
	}
	return secrets.Mask("", field.String())
}

// Apply makes the change in a decoded object. It leaves no empty object behind
// a field that it removes, since Cluster API's schemas refuse one.
func (c Change) Apply(object map[string]any) (err error) {
	if len(c.Path) == 0 {
		return errors.New("the change has no path")
	}
	var value any
	if len(c.Path) > 1 {
		child, _ := object[c.Path[0]].(map[string]any)
		if child == nil {
			child = map[string]any{}
		}
		err = Change{Path: c.Path[1:], To: c.To}.Apply(child)
		if len(child) > 0 {
			value = child
		}
	} else if c.To != nil {
		err = utiljson.Unmarshal(c.To, &value)
	}
	object[c.Path[0]] = value
	if value == nil {
		delete(object, c.Path[0])
	}
	return err
}
