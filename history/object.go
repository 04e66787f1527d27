package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
	"github.com/tidwall/gjson"
)

// object is what a history needs of an owner. Most of an owner's bytes are
// managed fields and status, which are skipped and never decoded.
type object struct {
	kind       *kind
	name       string
	generation int64
	// leaving is set while the object is deleted, or moved to another cluster.
	leaving bool
	// annotated is set if the object has a map of annotations, even an empty one.
	annotated              bool
	revision, cause        string
	history, quotedHistory []byte
	// room is where the history is unescaped to. It may be nil.
	room []byte
	// twin is the other object of an update, or nil.
	twin *object
	// otherAnnotations is the size of the annotations that are not ours.
	otherAnnotations int
	spec             gjson.Result
	statusSize       int
}

func scan(data []byte) (*object, error) {
	o := &object{}
	return o, o.scan(data)
}

func (o *object) scanTwin(data []byte) (*object, error) {
	twin := &object{twin: o}
	return twin, twin.scan(data)
}

func (o *object) scan(data []byte) error {
	var apiVersion, kindName string
	err := eachMember(jx.DecodeBytes(data), func(d *jx.Decoder, key []byte) (err error) {
		var value jx.Raw
		switch string(key) {
		case "apiVersion":
			apiVersion, err = d.Str()
		case "kind":
			kindName, err = d.Str()
		case "metadata":
			err = eachMember(d, o.scanMetadata)
		case "spec":
			value, err = d.Raw()
			o.spec = gjson.ParseBytes(value)
		case "status":
			value, err = d.Raw()
			o.statusSize = len(value)
		default:
			err = d.Skip()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("reading the object as v1beta2 JSON: %w", err)
	}
	if o.kind, err = kindFor(apiVersion); err != nil {
		return err
	}
	if kindName != o.kind.name {
		return fmt.Errorf("no history is kept on the kind %q", kindName)
	}
	return nil
}

// eachMember visits the members of an object that are not null.
func eachMember(d *jx.Decoder, visit func(d *jx.Decoder, key []byte) error) error {
	return d.ObjBytes(func(d *jx.Decoder, key []byte) error {
		if d.Next() == jx.Null {
			return d.Skip()
		}
		return visit(d, key)
	})
}

func (o *object) scanMetadata(d *jx.Decoder, key []byte) (err error) {
	switch string(key) {
	case "name":
		o.name, err = d.Str()
	case "generation":
		o.generation, err = d.Int64()
	case "deletionTimestamp":
		o.leaving, err = true, d.Skip()
	case "annotations":
		o.annotated, err = true, eachMember(d, o.scanAnnotation)
	default:
		err = d.Skip()
	}
	return err
}

func (o *object) scanAnnotation(d *jx.Decoder, key []byte) error {
	name := string(key)
	if name == Annotation {
		return o.scanHistory(d)
	}
	value, err := d.Str()
	switch name {
	case RevisionAnnotation:
		o.revision = value
		return err
	case CauseAnnotation:
		o.cause = value
	case "clusterctl.cluster.x-k8s.io/delete-for-move":
		o.leaving = true
	}
	o.otherAnnotations += len(name) + len(value)
	return err
}

// scanHistory unescapes the longest string in an object, unless its twin has done so.
func (o *object) scanHistory(d *jx.Decoder) (err error) {
	if o.quotedHistory, err = raw(d); err != nil {
		return err
	}
	if o.twin != nil && bytes.Equal(o.quotedHistory, o.twin.quotedHistory) {
		o.history = o.twin.history
		return nil
	}
	o.history, err = jx.DecodeBytes(o.quotedHistory).StrAppend(o.room)
	return err
}

// counter is the number in the revision annotation, or 1 if it holds none.
func (o *object) counter() int64 {
	// Half the range leaves a counter that was edited by hand room to go on.
	if n, err := strconv.ParseInt(o.revision, 10, 64); err == nil && n >= 1 && n <= maxRevision/2 {
		return n
	}
	return 1
}

// state is everything about an owner that makes a revision.
type state struct {
	fields json.RawMessage
	marks  Marks
	// kubeadmExact also sees the order of arguments that replace no Machine.
	// It is not stored, so only states taken from objects have it.
	kubeadmExact string
}

func (o *object) state() (state, error) {
	s := state{fields: o.kind.pick(o.spec), marks: Marks{RolloutAfter: o.spec.Get("rollout.after").Str}}
	if o.kind.name != "KubeadmControlPlane" {
		return s, nil
	}
	err := s.digestKubeadm(o.spec.Get("kubeadmConfigSpec").Raw)
	return s, err
}

// pick copies the tracked fields of spec into a document of their own.
func (k *kind) pick(spec gjson.Result) json.RawMessage {
	fields := make([]byte, 0, len(spec.Raw)+len(`{"spec":}`))
	var rollout []byte
	fields = append(fields, `{"spec":{`...)
	for _, path := range k.tracked {
		path = strings.TrimPrefix(path, "spec.")
		if name, nested := strings.CutPrefix(path, "rollout."); nested {
			rollout = appendMember(rollout, name, spec.Get(path))
		} else {
			fields = appendMember(fields, name, spec.Get(path))
		}
	}
	if rollout != nil {
		fields = fmt.Appendf(fields, `"rollout":{%s},`, rollout[:len(rollout)-1])
	}
	return append(bytes.TrimSuffix(fields, []byte(",")), "}}"...)
}

// appendMember ends it with a comma, and leaves out one that is null or missing.
func appendMember(members []byte, name string, value gjson.Result) []byte {
	if value.Type == gjson.Null {
		return members
	}
	return fmt.Appendf(members, `"%s":%s,`, name, value.Raw)
}
