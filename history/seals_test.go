package history_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/secrets"
)

func (o owner) password(value string) owner {
	return o.set(kubeadm+".users", `[{"name": "ops", "passwd": `+quote(value)+`}]`)
}

func (o owner) commands(n int) owner {
	var commands []string
	for i := range n {
		commands = append(commands, fmt.Sprint("run ", i))
	}
	return o.set(kubeadm+".preKubeadmCommands", string(must(json.Marshal(commands))))
}

func TestAHistoryOffersNoCheapTestOfAGuess(t *testing.T) {
	o := create(t, kcp().password("hunter2"))
	o = update(t, o, o.password("hunter3"))
	assert.NotRegexp(t, `hunter|digest|[0-9a-f]{32}`, o.text())

	seals := secrets.FindStandIns(o.text())
	assert.Equal(t, []secrets.Cost{secrets.FullCost}, secrets.CostsOf(seals))
	for _, seal := range seals {
		assert.NotContains(t, create(t, kcp().password("hunter2")).text(), seal, "another object has another salt")
	}
}

func TestAnEarlierSecretIsFoundOnlyWhereItStillIs(t *testing.T) {
	o := create(t, kcp().password("hunter2"))
	o = update(t, o, o.password("hunter3"))

	_, missing := revealed(t, o, 1, map[string]any{"passwd": "hunter4"})
	assert.Equal(t, []string{kubeadm + ".users[0].passwd"}, missing)
	got, missing := revealed(t, o, 1, map[string]any{"anywhere": []any{"hunter2"}})
	assert.Empty(t, missing)
	assert.Equal(t, kcp().password("hunter2").json(kubeadm), got.json(kubeadm))
}

func TestAChangeOfASecretAloneIsNoticedThoughNoWebhookSawIt(t *testing.T) {
	o := create(t, kcp().password("hunter2"))
	scaled := o.set("spec.replicas", "5").set("metadata.generation", "2")
	assert.Len(t, read(t, scaled).Revisions, 1, "a scale is none")

	missed := scaled.password("hunter3")
	for _, o := range []owner{missed, update(t, missed, missed)} {
		h := read(t, o)
		require.Len(t, h.Revisions, 2)
		assert.True(t, h.Revisions[0].Unobserved)
		changes := must(h.BootstrapChanges(1, 2))
		require.Len(t, changes, 1, "the other secret is known to be the same")
		assert.Equal(t, kubeadm+".users[ops].passwd", changes[0].Field())
	}
}

func TestACopyWithAnotherSecretIsNotTakenForTheOriginal(t *testing.T) {
	o := create(t, kcp().password("hunter2"))
	restored := create(t, o.password("hunter3"), by("velero")).set("metadata.generation", "1")
	assert.Len(t, read(t, restored).Revisions, 2)
}

func TestManySecretsShareTheBudgetOfOneWrite(t *testing.T) {
	o := create(t, kcp().commands(4*secrets.Budget))
	assert.Equal(t, []secrets.Cost{secrets.FullCost - 2}, secrets.CostsOf(secrets.FindStandIns(string(read(t, o).Current))))

	o = update(t, o, o.commands(1))
	got, missing := revealed(t, o, 1, kcp().commands(4*secrets.Budget).decoded())
	assert.Empty(t, missing)
	assert.Equal(t, kcp().commands(4*secrets.Budget).json(kubeadm), got.json(kubeadm))
}

func TestAnAnnotationOrACauseThatMayBeASecretIsNotKept(t *testing.T) {
	token := func(o owner, value string) owner {
		return o.merge(quote(value), "spec", "template", "metadata", "annotations", "example.com/api-token")
	}
	o := create(t, token(md(), "first-value"))
	o = update(t, o, token(o, "second-value").annotate(history.CauseAnnotation, "rotate first-value, see https://ops:third-value@wiki"))
	assert.Len(t, read(t, o).Revisions, 2)
	assert.NotContains(t, o.text(), "-value")
	assert.Contains(t, o.text(), "rotate")
}
