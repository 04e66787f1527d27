package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/kinds"
)

// bootstrapLog is the content of [BootstrapAnnotation]. It is apart from the
// history because a server of the first release would drop it from there.
type bootstrapLog struct {
	Version int `json:"v"`
	// Revision and Time are those of the newest revision when the log was
	// written. Any later one came from a writer that does not know of the log.
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time,omitzero"`
	// Current is the configuration at that revision, in the stored form. A large one is left out.
	Current json.RawMessage `json:"current,omitempty"`
	// Steps are the revisions that changed it, the newest first.
	Steps []bootstrapStep `json:"steps,omitempty"`
}

type bootstrapStep struct {
	Revision int64 `json:"revision"`
	// First is set if the step stands for several revisions, of which it is the oldest.
	First int64 `json:"first,omitempty"`
	// Prior is the JSON merge patch to the configuration before the step.
	Prior json.RawMessage `json:"prior"`
}

const bootstrapFormat = 1

// bootstrap is an owner's inline bootstrap configuration, in the stored form.
func (o *object) bootstrap() json.RawMessage {
	var spec map[string]any
	_ = utiljson.Unmarshal(o.Spec, &spec) // decodeObject has done the same.
	return encode(storedForm(map[string]any{"spec": spec}, o.kind.With(kinds.Secret)...))
}

// changesBootstrap reports whether a revision of an owner changed its inline bootstrap configuration.
func changesBootstrap(kind *kinds.Kind, e Entry) bool {
	return slices.ContainsFunc(e.AlsoChanged, func(field string) bool { return kind.Has(kinds.Path(field).Names(), kinds.Secret) })
}

// bootstrapLog opens the annotation, and brings it up to the object's own
// state, which is the first of revisions. A log that does not fit them starts afresh.
func (o *object) bootstrapLog(revisions []Entry) (log bootstrapLog, err error) {
	if text := o.annotation(BootstrapAnnotation); len(text) > maxSize || utiljson.Unmarshal([]byte(text), &log) != nil {
		log = bootstrapLog{}
	}
	if log.Version > bootstrapFormat {
		return log, fmt.Errorf("%w, in format %d", ErrNewerFormat, log.Version)
	}
	fresh := bootstrapLog{Version: bootstrapFormat, Revision: revisions[0].Revision, Time: revisions[0].Time}
	at := slices.IndexFunc(revisions, func(e Entry) bool { return e.Revision == log.Revision && e.Time.Equal(log.Time) })
	missed := slices.DeleteFunc(slices.Clone(revisions[:max(at, 0)]), func(e Entry) bool { return !changesBootstrap(o.kind, e) })
	switch {
	case at < 0, len(missed) > 0 && !isObject(log.Current):
		fresh.Current = o.bootstrap()
	case len(missed) > 0:
		fresh.Current, fresh.Steps = log.Current, log.Steps
		err = fresh.add(bootstrapStep{Revision: missed[0].Revision}, o.bootstrap())
		if err == nil && len(missed) > 1 {
			fresh.Steps[0].First = missed[len(missed)-1].Revision
		}
	case isObject(log.Current):
		fresh.Current, fresh.Steps = log.Current, log.Steps
	default:
		fresh.Current, fresh.Steps = o.bootstrap(), log.Steps
	}
	return fresh, err
}

func (l *bootstrapLog) add(step bootstrapStep, to json.RawMessage) (err error) {
	if step.Prior, err = jsonpatch.CreateMergePatch(to, l.Current); err != nil {
		return fmt.Errorf("computing the prior bootstrap configuration: %w", err)
	}
	l.Current, l.Steps = to, append([]bootstrapStep{step}, l.Steps...)
	return nil
}

// at rebuilds the configuration of one of revisions, in the stored form.
func (l bootstrapLog) at(kind *kinds.Kind, revisions []Entry, revision int64) (fields json.RawMessage, err error) {
	fields, reached := l.Current, int64(maxRevision)
	for _, entry := range revisions {
		if entry.Revision <= revision || entry.Revision >= reached || !changesBootstrap(kind, entry) {
			continue
		}
		i := slices.IndexFunc(l.Steps, func(step bootstrapStep) bool { return step.Revision == entry.Revision })
		if i < 0 || l.Steps[i].First != 0 && l.Steps[i].First <= revision {
			return nil, fmt.Errorf("the bootstrap configuration of revision %d was not recorded: %w", revision, ErrLost)
		}
		if fields, err = (Entry{Revision: entry.Revision, Prior: l.Steps[i].Prior}).undo(fields); err != nil {
			return nil, err
		}
		reached = cmp.Or(l.Steps[i].First, entry.Revision)
	}
	return fields, nil
}

// bootstrapText is the value to give [BootstrapAnnotation]. It gets the room that the history leaves.
func (r *recording) bootstrapText() (string, error) {
	kind, stored := r.object.kind, r.stored.annotation(BootstrapAnnotation)
	budget := min(maxSize, r.budget()-len(r.text))
	switch {
	case !r.KeepBootstrap || len(kind.With(kinds.Secret)) == 0:
		return r.object.annotation(BootstrapAnnotation), nil
	case r.written == nil && len(stored) <= budget:
		return stored, nil
	case r.written == nil:
		return "", nil
	}

	revisions, source := r.written.Revisions, r.stored
	changes := r.OldObject != nil && len(revisions) > 1 && !revisions[0].Unobserved && changesBootstrap(kind, revisions[0])
	if changes {
		revisions = revisions[1:]
	} else if r.OldObject == nil {
		source = &object{Spec: r.object.Spec, kind: kind} // A copy of an owner starts afresh.
	}
	log, err := source.bootstrapLog(revisions)
	if errors.Is(err, ErrNewerFormat) {
		return stored, nil
	}
	if newest := r.written.Revisions[0]; err == nil && changes {
		log.Revision, log.Time = newest.Revision, newest.Time
		err = log.add(bootstrapStep{Revision: newest.Revision}, r.object.bootstrap())
	}
	oldest := log.Revision - int64(len(r.written.rawRevisions)) + 1
	log.Steps = slices.DeleteFunc(log.Steps, func(step bootstrapStep) bool { return step.Revision < oldest })
	text := log.fit(budget)
	if changes && len(log.Steps) == 0 {
		r.warn("undo cannot restore the bootstrap configuration that this change replaces, because its values do not fit %s", BootstrapAnnotation)
	}
	return text, err
}

// fit drops the oldest steps until the log has its usual size, and the newest only for lack of room.
func (l *bootstrapLog) fit(budget int) string {
	if len(l.Current) > maxCurrent {
		l.Current = nil
	}
	for {
		switch text := encode(l); {
		case len(text) <= budget && (len(text) <= usualSize || len(l.Steps) <= 1):
			return string(text)
		case len(l.Steps) == 0:
			return ""
		}
		l.Steps = l.Steps[:len(l.Steps)-1]
	}
}
