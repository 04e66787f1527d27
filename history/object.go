package history

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// object is what a history needs of a Kubernetes object.
type object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name              string                  `json:"name"`
		Generation        int64                   `json:"generation"`
		DeletionTimestamp string                  `json:"deletionTimestamp"`
		Annotations       map[string]string       `json:"annotations"`
		Labels            map[string]string       `json:"labels"`
		OwnerReferences   []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
	Spec   json.RawMessage `json:"spec"`
	Status json.RawMessage `json:"status"`

	// spec is Spec, decoded.
	spec  map[string]any
	kind  *kinds.Kind
	state state
	// secrets are the values that state leaves out.
	secrets secrets.Values
}

// decodeStruct is several times as fast as encoding/json at passing over what it is not asked for, such as
// managed fields. It is not for untyped values, whose integers it would make floats.
func decodeStruct(data []byte, into any) error {
	return jsonv2.Unmarshal(data, into, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func decodeObject(data []byte) (*object, error) {
	o := &object{}
	err := decodeStruct(data, o)
	if err == nil && o.Spec != nil {
		err = utiljson.Unmarshal(o.Spec, &o.spec)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the object as JSON: %w", err)
	}
	o.kind = kinds.WithHistoryOf(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), map[string]any{"spec": o.spec})
	if o.kind == nil {
		return nil, fmt.Errorf("no history is kept on the kind %q in %q", o.Kind, o.APIVersion)
	}
	o.state, o.secrets = stateOfSpec(o.kind, o.spec)
	return o, nil
}

// withBootstrap is a copy of an owner that has another inline bootstrap configuration.
func (o *object) withBootstrap(bootstrap map[string]any) *object {
	fields, _ := decodeRecord(o.state.tracked) // We encoded it.
	maps.Copy(fields["spec"].(map[string]any), bootstrap["spec"].(map[string]any))
	copied := *o
	copied.state = stateOfFields(o.kind, fields)
	copied.state.rolloutAfter = o.state.rolloutAfter
	return &copied
}

func (o *object) annotation(key string) string { return o.Metadata.Annotations[key] }

// leaving reports whether the object is being deleted, or moved to another cluster.
func (o *object) leaving() bool {
	_, moving := o.Metadata.Annotations["clusterctl.cluster.x-k8s.io/delete-for-move"]
	return moving || o.Metadata.DeletionTimestamp != ""
}

// isDerived reports whether a controller made the object as a copy of another, history and all.
func (o *object) isDerived() bool {
	_, inTopology := o.Metadata.Labels["topology.cluster.x-k8s.io/owned"]
	return inTopology && kinds.IsTemplate(o.Kind) || o.kind.IsPart(o.Metadata.OwnerReferences)
}

// isManaged holds for a control plane that has no Machines.
func (o *object) isManaged() bool { return o.kind.Role == kinds.ControlPlane && !o.kind.IsOwner() }

// tracksNothing is for a Cluster with no topology.
func (o *object) tracksNothing() bool {
	return !o.kind.IsOwner() && o.kind.Content.Path.In(o.state.normalized) == nil
}

// counter is the number in the revision annotation, or 1 if it holds none.
func (o *object) counter() int64 {
	// Half the range leaves a counter that was edited by hand room to go on.
	if n, err := strconv.ParseInt(o.annotation(RevisionAnnotation), 10, 64); err == nil && n >= 1 && n <= maxRevision/2 {
		return n
	}
	return 1
}

// patch is the JSON patch that sets our annotations, and removes one whose value is empty. It is nil if they are so already.
func (o *object) patch(revision, history, bootstrap string) []byte {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value,omitempty"`
	}
	const annotations = "/metadata/annotations"
	var operations []operation
	set := func(key, value string) {
		if value == o.annotation(key) {
			return
		}
		change := operation{"add", annotations + "/" + strings.ReplaceAll(key, "/", "~1"), value}
		if value == "" {
			change.Op, change.Value = "remove", nil
		}
		operations = append(operations, change)
	}
	set(RevisionAnnotation, revision)
	set(Annotation, history)
	set(BootstrapAnnotation, bootstrap)
	if operations == nil {
		return nil
	}
	if o.Metadata.Annotations == nil {
		operations = append([]operation{{"add", annotations, struct{}{}}}, operations...)
	}
	return encode(operations)
}
