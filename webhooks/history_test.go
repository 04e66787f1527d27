package webhooks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestAWriterThatNamesNoManagerIsFoundInTheManagedFields(t *testing.T) {
	entry := func(manager string, second int, fields string) string {
		return fmt.Sprintf(`{"manager":%q,"operation":"Update","time":"2026-01-01T00:00:0%dZ","fieldsV1":{%s}}`, manager, second, fields)
	}
	object := func(entries ...string) []byte {
		return []byte(`{"metadata":{"managedFields":[` + strings.Join(entries, ",") + `]}}`)
	}
	const a, b, c = `"f:a":{}`, `"f:b":{}`, `"f:c":{}`
	old := object(entry("curl", 1, c), entry("kubectl", 1, a+","+b))
	for _, test := range []struct {
		name   string
		object []byte
		want   string
	}{
		{"a new one takes a field in the same second", object(entry("curl", 1, c), entry("go", 1, a), entry("kubectl", 1, b)), "go"},
		{"a known one takes a field in the same second", object(entry("curl", 1, a+","+c), entry("kubectl", 1, b)), "curl"},
		{"a known one changes its own field later", object(entry("kubectl", 1, a+","+b), entry("curl", 2, c)), "curl"},
		{"one that only removes another's field stays unknown", object(entry("curl", 1, c), entry("kubectl", 1, b)), ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			var r admission.Request
			r.Object.Raw, r.OldObject.Raw = test.object, old
			assert.Equal(t, test.want, fieldManager(r))
		})
	}
}
