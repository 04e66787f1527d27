package check

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
)

// objectKey identifies an object, whatever its API version.
type objectKey struct {
	namespace string
	capi.Ref
}

// Reach is the objects, in the input or live, on which a change has a bearing. A nil Reach has every object.
type Reach sets.Set[objectKey]

// Has reports whether the change reaches an object.
func (r Reach) Has(namespace string, ref capi.Ref) bool {
	return r == nil || sets.Set[objectKey](r).Has(objectKey{namespace, ref})
}
