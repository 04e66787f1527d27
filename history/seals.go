package history

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/secrets"
)

// A state that is taken from an object has a fast digest for each secret. What is stored has a seal, which
// is slow to work out. This file leads from the one to the other, with as few seals worked out as can be.

// PlainValue is a secret that a history of an earlier format held as it was. It stays for the sake of an undo.
type PlainValue struct {
	Seal  string          `json:"seal"`
	Value json.RawMessage `json:"value"`
	// Revision is the newest of that history which had the value. The value goes when that revision does.
	Revision int64 `json:"revision"`
}

// standInsIn lists the digests or the seals of some texts, each once, in the order in which they first appear.
func standInsIn(digests bool, texts ...json.RawMessage) (found []string) {
	seen := map[string]bool{}
	for _, text := range texts {
		for _, standIn := range secrets.FindStandIns(string(text)) {
			if !seen[standIn] && secrets.IsDigest(standIn) == digests {
				found, seen[standIn] = append(found, standIn), true
			}
		}
	}
	return found
}

// sealOfAll confirms all the present secrets by one hash.
func (h *History) sealOfAll(digests []string) string {
	return secrets.Seal(secrets.Digest(digests), h.Salt, secrets.FullCost)
}

// recognise finds the seals that the record has for an object's secrets. If the object is known to be
// unchanged since the newest revision, they go by their order, and no seal is worked out.
func (h *History) recognise(o *object, unchanged bool) {
	h.sealByDigest = map[string]string{}
	digests, seals := standInsIn(true, o.state.tracked), h.Seals
	if h.Current != nil {
		seals = standInsIn(false, h.Current)
	}
	if len(digests) == 0 || len(seals) == 0 {
		return
	}
	if len(digests) == len(seals) && (unchanged || h.sealOfAll(digests) == h.Seal) {
		for i, digest := range digests {
			h.sealByDigest[digest] = seals[i]
		}
		h.sealed = digests
		return
	}
	// A secret that the budget does not reach counts as changed. An undo still finds it in the object.
	budget := secrets.Budget << secrets.FullCost
	for _, cost := range secrets.CostsOf(seals) {
		for _, digest := range digests {
			if h.sealByDigest[digest] != "" || budget < 1<<cost {
				continue
			}
			budget -= 1 << cost
			if seal := secrets.Seal(digest, h.Salt, cost); slices.Contains(seals, seal) {
				h.sealByDigest[digest] = seal
			}
		}
	}
}

// withSeals puts the seals that are known in place of the digests in stored fields.
func (h *History) withSeals(fields json.RawMessage) json.RawMessage {
	if len(h.sealByDigest) == 0 || fields == nil {
		return fields
	}
	return json.RawMessage(secrets.ReplaceStandIns(string(fields), func(standIn string) string {
		return cmp.Or(h.sealByDigest[standIn], standIn)
	}))
}

// seal makes a history fit to store, of which the first few revisions are new. Present is the state of the newest.
func (h *History) seal(present state, newRevisions int) {
	texts := []json.RawMessage{h.Current}
	for _, entry := range h.Revisions[:newRevisions] {
		texts = append(texts, entry.Prior)
	}
	if fresh := standInsIn(true, texts...); len(fresh) > 0 {
		h.Salt = cmp.Or(h.Salt, rand.Text()[:saltLength])
		known, cost := maps.Clone(h.sealByDigest), secrets.CostFor(len(fresh))
		h.sealByDigest = map[string]string{}
		for _, digest := range fresh {
			h.sealByDigest[digest] = secrets.Seal(digest, h.Salt, cost)
		}
		maps.Copy(h.sealByDigest, known)
		h.Revisions, h.rawRevisions, h.Plain = slices.Clone(h.Revisions), slices.Clone(h.rawRevisions), slices.Clone(h.Plain)
		for i := range newRevisions {
			h.Revisions[i].Prior = h.withSeals(h.Revisions[i].Prior)
			h.rawRevisions[i] = encode(h.Revisions[i])
		}
		for i, plain := range h.Plain {
			h.Plain[i].Seal = cmp.Or(h.sealByDigest[plain.Seal], plain.Seal)
		}
		// A value that no revision refers to has no seal.
		h.Plain = slices.DeleteFunc(h.Plain, func(plain PlainValue) bool { return secrets.IsDigest(plain.Seal) })
		h.Current = h.withSeals(h.Current)
	}
	if digests := standInsIn(true, present.tracked); len(digests) == 0 {
		h.Seal = ""
	} else if !slices.Equal(digests, h.sealed) {
		h.Seal, h.sealed = h.sealOfAll(digests), digests
	}
	h.Digest, h.Seals = "", nil
	if kind, _ := h.kind(); !kind.IsOwner() && len(h.Current) > maxCurrent {
		h.Digest, h.Seals = digest(h.Current), standInsIn(false, h.Current)
	}
}

// saltLength is in characters of base32, and gives 80 bits.
const saltLength = 16

// learnSecrets lets [History.Reveal] answer for those of the object, and of an earlier format, at no cost.
func (h *History) learnSecrets(o *object) {
	h.values = maps.Clone(o.secrets)
	for digest, seal := range h.sealByDigest {
		h.values[seal] = o.secrets[digest]
	}
	for _, plain := range h.Plain {
		var value any
		if utiljson.Unmarshal(plain.Value, &value) == nil && value != nil {
			h.values[plain.Seal] = value
		}
	}
}

// Reveal returns a copy of a decoded value from a revision, with the secrets in place of their stand-ins. It looks for them in
// the object that [Read] was given, and then in other decoded objects, which takes a slow hash for each of their values.
// Missing are the paths, below at, of those that it does not find.
func (h *History) Reveal(at string, value any, others ...map[string]any) (revealed any, missing []string) {
	if h.values == nil {
		h.values = secrets.Values{}
	}
	likely, rest := secrets.Values{}, secrets.Values{}
	for _, object := range others {
		_, concealed := secrets.Conceal(object)
		maps.Copy(likely, concealed)
		rest.Add(object)
	}
	maps.Copy(h.values, rest)
	wanted := slices.DeleteFunc(standInsIn(false, encode(value)), func(seal string) bool { return h.values[seal] != nil })
	// Trying first the values that look like secrets spares most of the hashes.
	maps.DeleteFunc(rest, func(digest string, _ any) bool { return likely[digest] != nil })
	for _, digest := range slices.Concat(slices.Collect(maps.Keys(likely)), slices.Collect(maps.Keys(rest))) {
		for _, cost := range secrets.CostsOf(wanted) {
			seal := secrets.Seal(digest, h.Salt, cost)
			h.values[seal] = h.values[digest]
			wanted = slices.DeleteFunc(wanted, func(other string) bool { return other == seal })
		}
	}
	return h.values.Reveal(at, value)
}
