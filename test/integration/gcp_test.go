package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/test/lab"
)

func TestGCPWithItsRealWebhooks(t *testing.T) {
	long(t)
	host(t, lab.GCP)

	t.Run("a denial that names no field refuses a new cluster, with the line", func(t *testing.T) {
		const sound, key = "      instanceType: \"n2-standard-2\"\n", "      rootDiskEncryptionKey: {keyType: Managed}\n"
		s, text := alone(t), published(publishedBy(t, lab.GCP, "templates/cluster-template.yaml")).String()
		require.Contains(t, text, sound)
		file := verbatim(strings.Replace(text, sound, sound+key, 1))
		const words = "KeyType of Managed requires only ManagedKey to be set"
		s.check(file).exits(1, words, atLineOf(file, key))
		s.kubectl(file, "apply").exits(1, "preflight.capiguard.io", "could not create machines", words)
	})

	t.Run("its main template is for versions that have cloud providers built in", func(t *testing.T) {
		text := published(publishedBy(t, lab.GCP, "templates/cluster-template.yaml")).String()
		file := verbatim(strings.ReplaceAll(text, lastWithCloudProviders, "v1.34.3"))
		alone(t).withoutHouseRules().check(file).exits(1, "DisableCloudProviders was removed in v1.33", atLineOf(file, "DisableCloudProviders"))
	})

	t.Run("its published templates", func(t *testing.T) {
		tryPublished(t, publishedBy(t, lab.GCP, "templates/cluster-template*.yaml"), 2, 4)
	})
}
