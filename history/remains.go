package history

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"time"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/secrets"
)

// maxKeptAnnotation is the length from which an annotation may be some tool's copy of the whole object, secrets and all.
const maxKeptAnnotation = 256

// Remains is what may be kept of an object that is deleted, as JSON: its type, name, labels, annotations and spec, with a seal
// in place of each secret. Its history is among the annotations, and ends with the present state. [ReadRemains] opens that.
func Remains(object []byte, now time.Time) ([]byte, error) {
	o, err := decodeObject(object)
	if err != nil {
		return nil, err
	}
	r := recording{Write: Write{Time: now}, object: o, stored: o}
	h, err := r.lastHistory()
	if err != nil {
		return nil, err
	}

	labels, annotations := map[string]any{}, map[string]any{}
	for key, value := range o.Metadata.Labels {
		labels[key] = value
	}
	for key, value := range o.Metadata.Annotations {
		annotations[key] = value
	}
	for _, key := range []string{
		Annotation, RevisionAnnotation, BootstrapAnnotation, CauseAnnotation, lastAppliedAnnotation, "cluster.x-k8s.io/conversion-data",
	} {
		delete(annotations, key)
	}
	remains, _ := secrets.Conceal(map[string]any{
		"kind": o.Kind, "metadata": map[string]any{"labels": labels, "annotations": annotations}, "spec": o.spec,
	})
	metadata := remains["metadata"].(map[string]any)
	for key, value := range annotations {
		if len(value.(string)) > maxKeptAnnotation {
			metadata["annotations"].(map[string]any)[key] = secrets.Digest(value)
		}
	}
	remains["apiVersion"], metadata["name"] = o.APIVersion, o.Metadata.Name

	h.sealAlso(encode(remains))
	if h.Plain = nil; !o.tracksNothing() {
		metadata["annotations"].(map[string]any)[Annotation] = layOut(*h).cutTo(maxReadSize).String()
	}
	return h.withSeals(encode(remains)), nil
}

// lastHistory is the stored object's, brought up to its present state and fit to store. It begins one if need be.
func (r *recording) lastHistory() (*History, error) {
	o := r.stored
	h, err := o.history()
	if err != nil || o.isDerived() {
		return r.begin(o.counter(), Entry{FoundAt: r.now()}), nil //nolint:nilerr // The object is worth keeping without its past.
	}
	h.follow(o, h.isAbout(o))
	sealed := len(h.Revisions)
	if h.migrated {
		sealed = 0
	}
	err = h.catchUp(o, r.now())
	h.seal(o.state, len(h.Revisions)-sealed)
	return h, err
}

// sealAlso works out the seals that some fields need and the history lacks.
func (h *History) sealAlso(fields json.RawMessage) {
	fresh, known := standInsIn(true, h.withSeals(fields)), h.sealByDigest
	h.Salt, h.sealByDigest = cmp.Or(h.Salt, rand.Text()[:saltLength]), map[string]string{}
	maps.Copy(h.sealByDigest, known)
	for _, digest := range fresh {
		h.sealByDigest[digest] = secrets.Seal(digest, h.Salt, secrets.CostFor(len(fresh)))
	}
}

// ReadRemains is [Read] for what [Remains] has returned. [History.Reveal] takes the seals of those remains too.
func ReadRemains(remains []byte) (*History, error) {
	o, err := decodeObject(remains)
	if err != nil {
		return nil, err
	}
	// The seals of this state must stay as they are, and not count as secrets themselves.
	var fields map[string]any
	err = utiljson.Unmarshal(encode(trackedIn(o.kind, map[string]any{"spec": o.spec})), &fields)
	h, errHistory := o.history()
	if err := errors.Join(errHistory, err); err != nil {
		return nil, err
	}
	if h.Current == nil {
		h.Current = encode(stateOfFields(o.kind, fields).normalized)
	}
	h.rawRevisions = nil
	return h, nil
}
