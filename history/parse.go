package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-faster/jx"
	"github.com/tidwall/gjson"
)

// parse opens the annotation of an object of kind k. Live are the object's
// tracked fields, if they are at hand.
func parse(k *kind, text []byte, live json.RawMessage) (*History, error) {
	if len(text) == 0 {
		return nil, ErrNone
	}
	if version := gjson.GetBytes(text, "v"); version.Type == gjson.Number && version.Num > formatVersion {
		return nil, fmt.Errorf("%w, in format %d", ErrNewerFormat, version.Int())
	}
	if len(text) > maxReadable {
		return nil, fmt.Errorf("%w: it is larger than %d KiB", ErrUnreadable, maxReadable>>10)
	}
	h := &History{}
	d := jx.DecodeBytes(text)
	err := d.ObjBytes(h.decodeMember)
	switch {
	case err != nil:
		err = fmt.Errorf("decoding it: %w", err)
	case !errors.Is(d.Skip(), io.EOF):
		err = errors.New("more follows its end")
	default:
		err = h.validate(k, live)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return h, nil
}

// decodeMember does what the struct's tags say. Every write that we are shown
// pays for it, and encoding/json takes several times as long.
func (h *History) decodeMember(d *jx.Decoder, key []byte) (err error) {
	switch string(key) {
	case "v":
		h.Version, err = d.Int()
	case "generation":
		h.Generation, err = d.Int64()
	case "apiVersion":
		h.APIVersion, err = d.Str()
	case "name":
		h.Name, err = d.Str()
	case "current":
		h.Current, err = raw(d)
	case "marks":
		var marks json.RawMessage
		if marks, err = raw(d); err == nil {
			err = json.Unmarshal(marks, &h.Marks)
		}
	case "revisions":
		h.Revisions, h.spelt = make([]Entry, 0, DefaultKeep+2), make([]jx.Raw, 0, DefaultKeep)
		var entry jx.Decoder
		err = d.Arr(func(d *jx.Decoder) error { return h.decodeEntry(d, &entry) })
	default:
		err = d.Skip()
	}
	return err
}

func (h *History) decodeEntry(d, entry *jx.Decoder) error {
	if len(h.Revisions) == MaxRevisions {
		return fmt.Errorf("it has more than %d revisions", MaxRevisions)
	}
	text, err := raw(d)
	if err != nil {
		return err
	}
	h.Revisions, h.spelt = append(h.Revisions, Entry{}), append(h.spelt, jx.Raw(text))
	entry.ResetBytes(text)
	return entry.ObjBytes(h.Revisions[len(h.Revisions)-1].decodeMember)
}

func (e *Entry) decodeMember(d *jx.Decoder, key []byte) (err error) {
	var text string
	switch string(key) {
	case "revision":
		e.Revision, err = d.Int64()
	case "time":
		if text, err = d.Str(); err == nil {
			e.Time, err = time.Parse(time.RFC3339, text)
		}
	case "user":
		e.User, err = d.Str()
	case "manager":
		e.Manager, err = d.Str()
	case "cause":
		e.Cause, err = d.Str()
	case "effect":
		text, err = d.Str()
		e.Effect = Effect(text)
	case "unobserved":
		e.Unobserved, err = d.Bool()
	case "alsoChanged":
		err = d.Arr(func(d *jx.Decoder) error {
			field, err := d.Str()
			e.AlsoChanged = append(e.AlsoChanged, field)
			return err
		})
	case "prior":
		e.Prior, err = raw(d)
	default:
		err = d.Skip()
	}
	return err
}

// raw is the text of the next value, without the space before it.
func raw(d *jx.Decoder) (json.RawMessage, error) {
	d.Next()
	text, err := d.Raw()
	return json.RawMessage(text[:len(text):len(text)]), err
}

func (h *History) validate(k *kind, live json.RawMessage) error {
	switch {
	case h.Version != formatVersion:
		return errors.New("it has no format version")
	case h.APIVersion != k.apiVersion:
		return fmt.Errorf("it is not that of a %s", k.name)
	case !isObject(h.Current):
		return errors.New("it has no current fields")
	case len(h.Revisions) == 0:
		return errors.New("it has 0 revisions")
	}
	for i, entry := range h.Revisions {
		if entry.Revision < 1 || entry.Revision > maxRevision || entry.Revision != h.Revisions[0].Revision-int64(i) {
			return fmt.Errorf("revision %d is out of sequence", entry.Revision)
		}
		if entry.Prior != nil && !isObject(entry.Prior) {
			return fmt.Errorf("the prior values of revision %d are not an object", entry.Revision)
		}
	}
	if bytes.Equal(h.Current, live) {
		return nil
	}
	// Valid JSON can still hold a number too large to compare.
	if _, err := decode(h.Current); err != nil {
		return fmt.Errorf("its current fields: %w", err)
	}
	return nil
}

func isObject(value json.RawMessage) bool { return len(value) > 0 && value[0] == '{' }
