package secrets

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/argon2"
	"k8s.io/utils/lru"
)

// Cost is how hard a seal is to guess at. Each step doubles the memory and the time of Argon2id.
type Cost int

const (
	// FullCost takes 8 MiB in two passes.
	FullCost Cost = 9
	// Budget is how many seals of FullCost one write may take.
	Budget = 16
)

// CostFor is the highest cost at which a number of seals stays within the [Budget].
func CostFor(seals int) Cost {
	cost := FullCost
	for ; cost > 0 && seals > Budget; seals = (seals + 1) / 2 {
		cost--
	}
	return cost
}

// CostsOf lists the costs of some seals, each once.
func CostsOf(seals []string) (costs []Cost) {
	for cost := range FullCost + 1 {
		if slices.ContainsFunc(seals, func(seal string) bool { return strings.HasPrefix(seal, cost.prefix()) }) {
			costs = append(costs, cost)
		}
	}
	return costs
}

func (c Cost) prefix() string { return sealPrefix + strconv.Itoa(int(c)) }

var (
	// recentSeals spare the server the hash for an object whose secrets it has to confirm at write after write.
	recentSeals = lru.New(2048)
	// hashing keeps a burst of writes from taking 8 MiB each.
	hashing sync.Mutex
)

// Seal is the slow hash of a digest. Two are equal only if salt and cost are.
func Seal(digest, salt string, cost Cost) string {
	prefix := cost.prefix()
	key := Digest([]string{digest, salt, prefix})
	if known, found := recentSeals.Get(key); found {
		return known.(string)
	}
	const passes, leastKiB, size = 2, 16, 12
	hashing.Lock()
	defer hashing.Unlock()
	seal := prefix + base64.RawURLEncoding.EncodeToString(argon2.IDKey([]byte(digest), []byte(salt), passes, leastKiB<<cost, 1, size))
	recentSeals.Add(key, seal)
	return seal
}
