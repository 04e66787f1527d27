package webhooks

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-faster/jx"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// maxReview is room for two objects of the 3 MiB that the API server accepts.
const maxReview = 7 << 20

// request is the part of an AdmissionReview that the handlers use.
type request struct {
	uid             string
	kind            string
	namespace, name string
	update, dryRun  bool
	// converted says that the user wrote another API version than we are shown.
	converted     bool
	user, manager string
	// oldObject is nil on creation.
	object, oldObject []byte
	// spec and oldSpec are theirs, or nil.
	spec, oldSpec []byte
}

// readRequest returns as much of the request as it could read, also with an
// error. Its objects lie in buffer.
func readRequest(body io.Reader, buffer *bytes.Buffer) (*request, error) {
	in := &reading{}
	if _, err := buffer.ReadFrom(io.LimitReader(body, maxReview+1)); err != nil {
		return &in.request, fmt.Errorf("reading the review: %w", err)
	}
	if buffer.Len() > maxReview {
		return &in.request, fmt.Errorf("the review is larger than %d MiB", maxReview>>20)
	}
	buffer.Grow(buffer.Len())
	in.room = buffer.AvailableBuffer()
	err := jx.DecodeBytes(buffer.Bytes()).ObjBytes(func(d *jx.Decoder, key []byte) error {
		if string(key) != "request" || d.Next() == jx.Null {
			return d.Skip()
		}
		return d.ObjBytes(in.member)
	})

	r := &in.request
	r.converted = in.requestVersion != "" && in.requestVersion != in.version
	if r.update = in.operation == string(admissionv1.Update); !r.update {
		r.oldObject, r.oldSpec = nil, nil
	}
	switch {
	case err != nil:
		return r, fmt.Errorf("decoding the review: %w", err)
	case in.operation == "":
		return r, errors.New("the review holds no request")
	case !r.update && in.operation != string(admissionv1.Create), in.subResource != "":
		return r, errors.New("only the creation or update of a whole object is handled")
	case r.object == nil, r.update && r.oldObject == nil:
		return r, errors.New("the review lacks an object")
	}
	return r, nil
}

// reading is one pass over a review. It checks the syntax of the objects and
// decodes neither, which would cost more than all that most answers need.
type reading struct {
	request
	operation, subResource, version, requestVersion string
	// room is where the next object goes.
	room []byte
}

func (in *reading) member(d *jx.Decoder, key []byte) (err error) {
	if d.Next() == jx.Null {
		return d.Skip()
	}
	switch string(key) {
	case "uid":
		in.uid, err = d.Str()
	case "namespace":
		in.namespace, err = d.Str()
	case "name":
		in.name, err = d.Str()
	case "operation":
		in.operation, err = d.Str()
	case "subResource":
		in.subResource, err = d.Str()
	case "dryRun":
		in.dryRun, err = d.Bool()
	case "kind":
		err = readStrings(d, map[string]*string{"kind": &in.kind, "version": &in.version})
	case "requestKind":
		err = readStrings(d, map[string]*string{"version": &in.requestVersion})
	case "userInfo":
		err = readStrings(d, map[string]*string{"username": &in.user})
	case "options":
		err = readStrings(d, map[string]*string{"fieldManager": &in.manager})
	case "object":
		in.object, in.spec, err = in.copyObject(d)
	case "oldObject":
		in.oldObject, in.oldSpec, err = in.copyObject(d)
	default:
		err = d.Skip()
	}
	return err
}

func readStrings(d *jx.Decoder, wanted map[string]*string) error {
	return d.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		if into := wanted[string(key)]; into != nil && d.Next() == jx.String {
			*into, err = d.Str()
			return err
		}
		return d.Skip()
	})
}

// copyObject goes member by member. That is quicker than to look for the spec afterwards, behind a history.
func (in *reading) copyObject(d *jx.Decoder) (object, spec []byte, err error) {
	var e jx.Encoder
	e.SetBytes(in.room)
	e.ObjStart()
	err = d.Obj(func(d *jx.Decoder, key string) error {
		value, err := d.Raw()
		if key == "spec" {
			spec = value
		}
		e.FieldStart(key)
		e.Raw(value)
		return err
	})
	e.ObjEnd()
	object = e.Bytes()
	in.room = object[len(object):]
	return object, spec, err
}

func (r *request) decode(object []byte) (*unstructured.Unstructured, error) {
	decoded := &unstructured.Unstructured{}
	// The type's own UnmarshalJSON would decode it twice, and quote it in an error, bootstrap files and all.
	if err := utiljson.Unmarshal(object, &decoded.Object); err != nil || decoded.GetKind() == "" {
		return nil, errors.New("the review's object is not a Kubernetes object")
	}
	decoded.SetNamespace(r.namespace)
	return decoded, nil
}
