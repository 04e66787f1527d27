package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestCheckPlansAClassOf200PatchesOverAHundredPools(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	var entries []string
	for i := range 100 {
		entries = append(entries, fmt.Sprintf(`{class: general, name: pool-%d, replicas: 2}`, i))
	}
	file := topology().with(depot, pools(entries...))
	for i := range 200 {
		patch := workerPatch("true", "iamInstanceProfile", fmt.Sprint("profile-", i))
		file[slices.IndexFunc(file, class.is)] = withPatch(file, strings.Replace(patch, "extra", fmt.Sprint("extra-", i), 1))
	}
	s.check(file).exits(0, "pool-99", "is created, with 2 Machines", " 0 unchecked")
}
