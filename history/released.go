package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// This file reads the formats of earlier releases, which nothing writes any more:
//
//   - Format 1, on owners. It has the tracked fields as they are, and fast digests of the bootstrap configuration.
//   - The annotation capiguard.io/bootstrap-history, beside format 1 on a control plane.
//   - Format 2, on Clusters, classes and templates.
//
// The last two have keyed lists, and a fast digest in place of what releasedSecrets took for a secret.

// releasedHistory is format 1 or 2.
type releasedHistory struct {
	Marks struct {
		RolloutAfter string `json:"rolloutAfter"`
		// Kubeadm is blind to the order of arguments. KubeadmRollout covers just what replaces Machines.
		Kubeadm        string `json:"kubeadm"`
		KubeadmRollout string `json:"kubeadmRollout"`
	} `json:"marks"`
	// Digests are by the path of each part of another control plane's configuration.
	Digests map[kinds.Path]string `json:"digests"`
}

// bootstrapLog is the content of [BootstrapAnnotation].
type bootstrapLog struct {
	Version int `json:"v"`
	// Revision and Time are those of the revision that has Current. A large Current was left out.
	Revision int64           `json:"revision"`
	Time     time.Time       `json:"time"`
	Current  json.RawMessage `json:"current"`
	Steps    []struct {
		Revision int64 `json:"revision"`
		// First is the oldest revision of a step that stands for several.
		First int64           `json:"first"`
		Prior json.RawMessage `json:"prior"`
	} `json:"steps"`
}

// releasedFormat is the one that earlier releases wrote on a kind.
func releasedFormat(kind *kinds.Kind) int {
	if kind.IsOwner() {
		return 1
	}
	return 2
}

// kindInFormat1 is what a history that names no kind implies, by its API group.
var kindInFormat1 = map[string]string{
	kinds.MachineDeployment.Group:   kinds.MachineDeployment.Kind,
	kinds.KubeadmControlPlane.Group: kinds.KubeadmControlPlane.Kind,
}

// migration is the work of migrate on one history.
type migration struct {
	*History
	kind *kinds.Kind
	// present are all the values of the object.
	present secrets.Values
	// revision is the one whose values are being converted.
	revision int64
	// kept are the digests in Plain.
	kept sets.Set[string]
	// renamed has the name in today's format of each item whose key has become a secret, or is none any more.
	renamed map[string]string
}

// migrate turns a history of a released format into one of today's that is yet to be sealed.
func (h *History) migrate(o *object) error {
	var old releasedHistory
	var spec map[string]any
	if err := errors.Join(utiljson.Unmarshal([]byte(o.annotation(Annotation)), &old), utiljson.Unmarshal(o.Spec, &spec)); err != nil {
		return err
	}
	object := map[string]any{"spec": spec}
	if h.Current == nil && h.Digest == releasedDigest(o.kind, object) {
		h.Current = o.state.tracked
	}
	h.missed = old.missedChange(o.kind, object)
	h.Version, h.RolloutAfter, h.Digest, h.Plain, h.migrated = format, old.Marks.RolloutAfter, "", nil, true

	m := migration{History: h, kind: o.kind, present: secrets.Values{}, kept: sets.New[string](), renamed: map[string]string{}}
	m.present.Add(object)
	err := errors.Join(m.concealRevisions(), m.foldIn(h.releasedConfigurations(o)))
	for i := range h.Revisions {
		h.Revisions[i].Cause = secrets.NewRedactor().Message(h.Revisions[i].Cause)
		h.rawRevisions[i] = encode(h.Revisions[i])
	}
	return err
}

// concealRevisions puts a digest in place of each secret. It drops the patches that no revision can be rebuilt from.
func (m *migration) concealRevisions() (err error) {
	var fields map[string]any
	if m.revision = m.Revisions[0].Revision; m.Current != nil {
		if m.Current, err = m.concealPatch(m.Current, &fields); err != nil {
			return err
		}
	}
	isLost := m.Current == nil
	for i := range m.Revisions {
		entry := &m.Revisions[i]
		if m.revision--; isLost || entry.Prior == nil {
			entry.Prior = nil
		} else if entry.Prior, err = m.concealPatch(entry.Prior, &fields); err != nil {
			return err
		}
		isLost = isLost || entry.PriorLost
	}
	return nil
}

// concealPatch applies a merge patch to stored fields, which tell what its values are, and returns it without its secrets.
func (m *migration) concealPatch(text json.RawMessage, fields *map[string]any) (json.RawMessage, error) {
	var patch map[string]any
	if err := utiljson.Unmarshal(text, &patch); err != nil {
		return nil, err
	}
	if *fields == nil {
		*fields = map[string]any{}
	}
	m.concealMembers(secrets.Top(map[string]any{"kind": m.kind.Kind}), patch, *fields)
	return encode(m.renameItems(patch)), nil
}

// renameItems names each item of a keyed list by what today's format keeps of its key.
func (m *migration) renameItems(patch map[string]any) map[string]any {
	renamed := make(map[string]any, len(patch))
	for name, member := range patch {
		if members, isObject := member.(map[string]any); isObject {
			member = m.renameItems(members)
		} else if before, _ := member.(string); name == keyed.After && m.renamed[before] != "" {
			member = m.renamed[before]
		}
		renamed[cmp.Or(m.renamed[name], name)] = member
	}
	return renamed
}

func (m *migration) concealMembers(at secrets.Place, patch, fields map[string]any) {
	for name, member := range patch {
		if _, isObject := member.(map[string]any); member == nil {
			delete(fields, name)
		} else if _, wasObject := fields[name].(map[string]any); !isObject {
			fields[name] = member
		} else if !wasObject {
			fields[name] = map[string]any{}
		}
	}
	for name, member := range patch {
		place := at.Member(fields, name)
		if keyed.IsItem(name) {
			place = at.Item(nil, 0)
		}
		switch members, isObject := member.(map[string]any); {
		case member == nil, name == keyed.After:
		case isObject && !keyed.IsWrapped(members):
			key := keyed.KeyOf(name, members)
			m.concealMembers(place, members, fields[name].(map[string]any))
			if text, _ := members[key].(string); key != "" && name != "["+text+"]" {
				m.renamed[name] = "[" + text + "]"
			}
		case isObject:
			patch[name] = keyed.Encode(place.Replace(keyed.Decode(member), m.standIn))
		default:
			patch[name] = place.Replace(member, m.standIn)
		}
	}
}

// standIn is what today's format keeps of a value. It notes a secret that was kept as it is.
func (m *migration) standIn(at secrets.Place, value any) any {
	if text, _ := value.(string); secrets.IsDigest(text) {
		// What is no secret today must equal the object's own value.
		if known := m.present[text]; known != nil && !at.Conceals(known) {
			return known
		}
		return value
	}
	if !at.Conceals(value) {
		return value
	}
	digest := secrets.Digest(value)
	if !m.kept.Has(digest) {
		m.kept.Insert(digest)
		m.Plain = append(m.Plain, PlainValue{Seal: digest, Value: encode(value), Revision: m.revision})
	}
	return digest
}

// foldIn adds the bootstrap configuration of each revision to the tracked fields.
func (m *migration) foldIn(configurations []json.RawMessage) error {
	newer := json.RawMessage("{}")
	for i, configuration := range configurations {
		if i < len(m.Revisions) {
			m.Revisions[i].BootstrapLost = configuration == nil
		}
		if configuration == nil || i > 0 && bytes.Equal(configuration, configurations[i-1]) {
			continue
		}
		m.revision = m.Revisions[0].Revision - int64(i)
		concealed, errConcealed := m.concealPatch(configuration, new(map[string]any))
		step, errStep := jsonpatch.CreateMergePatch(newer, concealed)
		into := &m.Current
		if i > 0 {
			into = &m.Revisions[i-1].Prior
		}
		if *into == nil {
			*into = json.RawMessage("{}")
		}
		both, errBoth := jsonpatch.MergeMergePatches(*into, step)
		// Seals are paired with secrets by their order, which a merge does not keep.
		var sorted map[string]any
		if err := cmp.Or(errConcealed, errStep, errBoth, utiljson.Unmarshal(both, &sorted)); err != nil {
			return err
		}
		*into, newer = encode(sorted), concealed
	}
	return nil
}

// missedChange says how an owner's bootstrap configuration differs from that of the newest revision, by their digests.
func (old releasedHistory) missedChange(kind *kinds.Kind, owner map[string]any) (d Difference) {
	if kind.Cloner == kinds.ByKubeadm {
		if config := kubeadmConfigIn(kind, owner); digest(sortedArgs(config)) != old.Marks.Kubeadm {
			d.note(kind.InlineBootstrap, digest(partThatRolls(config)) != old.Marks.KubeadmRollout)
		}
		return d
	}
	parts := bootstrapParts(kind, owner)
	for _, field := range kind.Fields {
		if part, was := parts[field.Path], old.Digests[field.Path]; part == nil && was != "" || part != nil && digest(part) != was {
			d.note(field.Path, kind.Rolls(field.Path.Names(), owner))
		}
	}
	return d
}

// releasedConfigurations has the bootstrap configuration of each revision, and of the one before the oldest. One that is not known is nil.
func (h *History) releasedConfigurations(o *object) []json.RawMessage {
	if len(o.kind.With(kinds.Secret)) == 0 {
		return nil
	}
	all := make([]json.RawMessage, len(h.Revisions)+1)
	var log bootstrapLog
	isNewest := func(e Entry) bool { return e.Revision == log.Revision && e.Time.Equal(log.Time) }
	err := utiljson.Unmarshal([]byte(o.annotation(BootstrapAnnotation)), &log)
	if err != nil || log.Version != 1 || !slices.ContainsFunc(h.Revisions, isNewest) {
		log = bootstrapLog{}
	}
	if h.missed.Effect == "" {
		all[0] = encode(keyed.Encode(o.state.bootstrap))
	}
	isBootstrap := func(field string) bool { return o.kind.Has(kinds.Path(field).Names(), kinds.Secret) }
	// before holds what a step leads to, by the oldest revision that the step covers.
	before := map[int64]json.RawMessage{}
	for i, entry := range h.Revisions {
		if isNewest(entry) && isObject(log.Current) {
			all[i] = log.Current
		}
		for _, step := range log.Steps {
			if step.Revision == entry.Revision && all[i] != nil {
				before[cmp.Or(step.First, step.Revision)], _ = Entry{Prior: step.Prior}.undo(all[i]) // A damaged step loses what is older.
			}
		}
		all[i+1] = all[i]
		if slices.ContainsFunc(entry.AlsoChanged, isBootstrap) {
			all[i+1] = before[entry.Revision]
		}
	}
	return all
}

// releasedDigest is what format 2 kept in place of the fields of a large object.
func releasedDigest(kind *kinds.Kind, object map[string]any) string {
	fields, _ := keyed.Encode(releasedSecrets("", only(object, kind.Content.Path), false)).(map[string]any)
	return digest(stateOfContent(kind, fields).normalized)
}

// These are frozen: they are part of format 2, since its digest of a large object covers what they leave.
var (
	releasedWord   = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z]+`)
	releasedJoined = regexp.MustCompile(`password|passwd|passphrase|secret|token|credential|command|(user|custom)data|` +
		`(cloud|additional)config|(config|strategic)patches|(scripts?|(api|access|private|license|ssh)key)$|^(content|data)$`)
	releasedWords      = regexp.MustCompile(` (pass|pwd|creds|cmd|pin|psk|dsn) | auth $`)
	releasedPointer    = regexp.MustCompile(` (names?|refs?|from|file|path|dir|namespace|type|format|backend|seconds|ttl) $`)
	releasedKey        = regexp.MustCompile(` (\w+) keys? $`)
	releasedCredential = regexp.MustCompile(`(?i)://[^/\s:@]*:[^/\s@]+@|(passw(or)?d|token|secret|[-_]key)=[^\s{]|PRIVATE KEY`)
	releasedTarget     = regexp.MustCompile(`/\d+/value$`)
	releasedAction     = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	releasedIdentifier = regexp.MustCompile(`[A-Za-z][\w-]*`)
)

func isReleasedSecretName(name string) bool {
	words := " " + strings.ToLower(strings.Join(releasedWord.FindAllString(name, -1), " ")) + " "
	if key := releasedKey.FindStringSubmatch(words); key != nil {
		return !slices.Contains([]string{"public", "authorized", "topology", "label"}, key[1])
	}
	return !releasedPointer.MatchString(words) &&
		(releasedWords.MatchString(words) || releasedJoined.MatchString(strings.ReplaceAll(words, " ", "")))
}

// releasedSecrets takes the name of the member that holds value, and whether a name above it suggested a secret.
func releasedSecrets(name string, value any, secret bool) any {
	switch value := value.(type) {
	case map[string]any:
		return releasedSecretsOfObject(name, value, secret)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = releasedSecrets(name, item, secret)
		}
		return items
	case string:
		isFile := strings.Contains(strings.TrimSpace(value), "\n") &&
			!slices.Contains([]string{"description", "enabledIf", "message", "rule"}, name)
		if secret && value != "" && value != "true" && value != "false" ||
			isFile || secrets.IsDigest(value) || releasedCredential.MatchString(value) {
			return secrets.Digest(value)
		}
	case int64, float64:
		if secret {
			return secrets.Digest(value)
		}
	}
	return value
}

func releasedSecretsOfObject(name string, object map[string]any, secret bool) map[string]any {
	if object["name"] != nil && (name == "secret" || strings.HasSuffix(name, "Ref") || strings.HasSuffix(name, "Secret")) &&
		sets.New("name", "key", "namespace").IsSuperset(sets.KeySet(object)) {
		secret = false
	}
	itemName, _ := object["name"].(string)
	target, isPatch := object["path"].(string)
	isPatch = isPatch && name == "jsonPatches"
	writesSecret := isPatch && (releasedTarget.MatchString(target) || slices.ContainsFunc(strings.Split(target, "/"), isReleasedSecretName))
	members := make(map[string]any, len(object))
	for key, member := range object {
		source, _ := member.(map[string]any)
		switch template, isTemplate := source["template"].(string); {
		case isPatch && key == "value":
			members[key] = releasedSecrets(path.Base(target), member, writesSecret)
		case isPatch && key == "valueFrom" && isTemplate:
			source = maps.Clone(source)
			names := releasedIdentifier.FindAllString(releasedAction.ReplaceAllString(template, " "), -1)
			if writesSecret || secrets.IsDigest(template) || releasedCredential.MatchString(template) ||
				slices.ContainsFunc(names, isReleasedSecretName) {
				source["template"] = secrets.Digest(template)
			}
			members[key] = source
		case isPatch && key == "valueFrom", name == "labels", key == "type", key == "description":
			members[key] = releasedSecrets(key, member, false)
		case key == "value", key == "schema":
			members[key] = releasedSecrets(key, member, secret || isReleasedSecretName(itemName))
		default:
			members[key] = releasedSecrets(key, member, secret || isReleasedSecretName(key))
		}
	}
	return members
}
